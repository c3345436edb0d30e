#include "tools/client/request.h"

#include <charconv>
#include <ranges>

#include "protocol/jobs.capnp.h"
#include "protocol/message.h"

namespace kiln {

InputShapes Overlay(InputShapes over, InputShapes under) {
  over.shapes.merge(under.shapes);
  over.dimensions.merge(under.dimensions);
  return over;
}

InputShapes ShapesFor(const Request& request, const ModelFile& model) {
  InputShapes shared = request.shared_shapes;
  std::erase_if(shared.shapes,
                [&](const auto& entry) { return !model.input_names().contains(entry.first); });
  std::erase_if(shared.dimensions,
                [&](const auto& entry) { return !model.dimension_names().contains(entry.first); });
  return Overlay(request.shapes, shared);
}

std::vector<int64_t> ParseShape(const std::string& text) {
  std::vector<int64_t> shape;
  for (const auto part : std::views::split(text, 'x')) {
    const char* end = part.data() + part.size();
    const std::from_chars_result read = std::from_chars(part.data(), end, shape.emplace_back());
    Require(read.ec == std::errc() && read.ptr == end && shape.back() >= 0, "'", text,
            "' is not a shape such as 1x3x224x224");
  }
  return shape;
}

std::string PlanJobFor(const std::string& stripped, const InputShapes& shapes,
                       const std::string& target, const CompileOptions& options) {
  Draft<schema::PlanJob> job;
  job->setModel(AsData(stripped));
  auto shape_list = job->initShapes(shapes.shapes.size());
  for (uint32_t i = 0; const auto& [name, shape] : shapes.shapes) {
    shape_list[i].setName(name);
    Fill(shape_list[i++].initDimensions(shape.size()), shape);
  }
  auto dimensions = job->initDimensions(shapes.dimensions.size());
  for (uint32_t i = 0; const auto& [name, value] : shapes.dimensions) {
    dimensions[i].setName(name);
    dimensions[i++].setValue(value);
  }
  job->setLevel(options.level);
  job->setFuse(options.fuse);
  auto kernel = job->initKernelOptions();
  kernel.setTarget(target);
  kernel.setSchedule(options.schedule ? schema::KernelOptions::Schedule::RULES
                                      : schema::KernelOptions::Schedule::NONE);
  kernel.setListings(options.listings);
  if (const Diagnostics& wanted = options.diagnostics; wanted != Diagnostics()) {
    auto out = job->initDiagnostics();
    out.setPrintBefore(wanted.print_before);
    out.setPrintAfter(wanted.print_after);
    out.setPrintChanged(wanted.print_changed);
    Fill(out.initPassFilter(wanted.pass_filter.size()), wanted.pass_filter);
    out.setTiming(wanted.timing);
    out.setStatistics(wanted.statistics);
  }
  return job.Bytes();
}

}  // namespace kiln
