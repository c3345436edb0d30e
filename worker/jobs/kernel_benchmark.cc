#include "worker/jobs/kernel_benchmark.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <map>
#include <random>
#include <utility>

#include "artifacts/bundle/bundle_writer.h"
#include "artifacts/bundle/link.h"
#include "artifacts/bundle/pack.h"
#include "base/temporary_folder.h"
#include "compiler/ir/graph_text.h"
#include "compiler/launch/launch_plan.h"
#include "compiler/loop/lower.h"
#include "compiler/reference/tolerance.h"

namespace kiln::worker {
namespace {

using compiler::Tensor;
using protocol::AlignUp;
using runtime::Bundle;
using runtime::Device;
using runtime::TensorView;

using Clock = std::chrono::steady_clock;
using Role = compiler::Buffer::Role;

constexpr int64_t kMaxArgumentBytes = int64_t{1} << 30;
// Random data repeats after this many elements. The number is prime, so that strides do not line up
// with it.
constexpr int64_t kPeriod = 16'381;
// With larger weights, long sums would saturate every activation.
constexpr double kWeightScale = 0.125;
constexpr int64_t kMinCacheBytes = int64_t{32} << 20;
constexpr int64_t kMaxCacheBytes = int64_t{256} << 20;
// The length of one timed batch of launches. It is long compared with the clock's resolution and
// with the cost of waiting for a GPU.
constexpr double kTurnSeconds = 4e-4;
constexpr double kMaxLaunchesInTurn = 2000;

// Fills `data` with random elements. Integers wider than a byte are 0 or 1, since they may be
// indices.
void FillAtRandom(ElementType type, Role role, bool positive, uint64_t seed, std::span<char> data) {
  std::mt19937_64 random(seed);
  std::uniform_real_distribution uniform(positive ? 0.25 : -1.0, 1.0);
  const double scale = role == Role::kWeight && !positive ? kWeightScale : 1;
  const bool is_byte = BytesOf(type) == 1 && type != ElementType::kBool;
  Tensor period = Tensor::Zeros(type, {std::min(kPeriod, std::ssize(data) / BytesOf(type))});
  for (compiler::Element& element : period.data) {
    element = IsFloat(type)
                  ? compiler::FromReal(type, scale * uniform(random))
                  : compiler::FromInteger(type, static_cast<int>(random() % (is_byte ? 256 : 2)));
  }
  const std::string bytes = period.Bytes();
  for (size_t done = 0; done < data.size();) done += bytes.copy(&data[done], data.size() - done);
}

Tensor Flat(ElementType type, std::string_view bytes) {
  return Tensor::FromBytes(type, {std::ssize(bytes) / BytesOf(type)}, bytes);
}

// Links the job's kernels into a bundle that has one launch of each. The launches name no buffers,
// because the benchmark supplies them.
std::unique_ptr<Bundle> BundleOf(schema::MeasureJob::Reader job, uint32_t slots) {
  const capnp::Data::Reader compile_job = job.getWorkload().getJob();
  Draft<schema::Plan> plan;
  compiler::WriteTarget(
      compiler::TargetNamed(
          AsString(Parsed<schema::CompileJob>(AsView(compile_job))->getOptions().getTarget())),
      plan->initTarget());
  plan->initProgram().setSlots(slots);
  auto steps = plan->getProgram().initSteps(job.getKernels().size());
  auto jobs = plan->initKernels(steps.size());
  for (uint32_t i = 0; i < steps.size(); ++i) {
    jobs.set(i, compile_job);
    auto launch = steps[i].initLaunch();
    launch.setKernel(i);
    launch.setNumber(i);
    launch.setOrigin("made-up data");
  }
  Draft<schema::LinkJob> link;
  link->setPlan(AsData(plan.Bytes()));
  link->setKernels(job.getKernels());
  Draft<schema::Manifest> manifest;
  artifacts::Link(*link, "", *manifest);
  const TemporaryFolder folder;
  artifacts::WriteBundle(*manifest, {}, folder.path() / "kernels.kiln");
  return std::make_unique<Bundle>(folder.path() / "kernels.kiln");
}

// Makes some host memory available on the device, and calls `work` with its addresses there.
void WithMemory(Device& device, const std::vector<std::string_view>& memory,
                const std::function<void(std::vector<void*>)>& work) {
  std::vector<TensorView> views;
  std::vector<const TensorView*> pointers;
  views.reserve(memory.size());
  for (const std::string_view bytes : memory) {
    views.push_back({"", ElementType::kUint8, {std::ssize(bytes)}, AsData(bytes).begin()});
    pointers.push_back(&views.back());
  }
  device.Run(pointers, {}, [&](std::span<const void* const> addresses) {
    std::vector<void*> buffers;
    for (const void* address : addresses) buffers.push_back(const_cast<void*>(address));
    work(std::move(buffers));
    return std::vector<TensorView>();
  });
}

}  // namespace

KernelBenchmark::KernelBenchmark(schema::MeasureJob::Reader job)
    : workload_(job.getWorkload()), dimensions_(ToVector(workload_.getDimensions())) {
  const compiler::Kernel lowered = compiler::Lower(compiler::ParseGraph(
      AsString(Parsed<schema::CompileJob>(AsView(workload_.getJob()))->getGroup())));
  Require(dimensions_.size() == lowered.symbols.size() &&
              std::ranges::all_of(dimensions_, [](int64_t size) { return size >= 0; }),
          "the sizes are not those of the kernel");
  const compiler::Substitution sizes =
      compiler::Bind("$", compiler::Exprs(dimensions_.begin(), dimensions_.end()));
  int64_t total = 0;
  std::vector<int64_t> untouched;  // The elements around a result that is a part of a concat.
  for (const compiler::Buffer& buffer : lowered.buffers) {
    if (!buffer.is_argument()) continue;
    const int64_t bytes = compiler::Substitute(buffer.type.bytes(), sizes).value();
    if (bytes > kMaxArgumentBytes - total)
      throw Unsupported("its tensors are past the limit of ", kMaxArgumentBytes >> 20, " MiB");
    total += arguments_.emplace_back(buffer.role, buffer.type.element, bytes).bytes;
    untouched.push_back(bytes / BytesOf(buffer.type.element) -
                        compiler::Substitute(buffer.type.elements(), sizes).value());
  }
  bundle_ = BundleOf(job, arguments_.size());
  for (std::vector<int64_t> values; const auto bytes : job.getKernels()) {
    const Bundle::Kernel& kernel = bundle_->kernel(kernels_.size());
    kernel.needs.Evaluate(dimensions_, values);
    needs_.emplace_back(values.at(kernel.tasks), values.at(kernel.scratch_bytes));
    kernels_.emplace_back(AsView(bytes));
  }
  guarded_ = runtime::DeviceFor(
      *bundle_, {.threads = static_cast<int>(workload_.getThreads()), .guarded = true});
  FillArguments(false);
  // NaNs, such as the square roots of negative numbers, would match whatever a schedule computed.
  // So if any output is not finite, only positive inputs are used.
  for (size_t i = 0; i < arguments_.size() && !positive_; ++i) {
    if (IsFloat(arguments_[i].type) &&
        std::ranges::count_if(Flat(arguments_[i].type, expected_[i]).data,
                              [](compiler::Element each) { return !std::isfinite(each.real); }) >
            untouched[i])
      FillArguments(true);
  }
}

void KernelBenchmark::FillArguments(bool positive) {
  positive_ = positive;
  for (uint64_t seed = 0; Argument& each : arguments_) {
    each.packing.clear();
    if (each.role != Role::kOutput)
      FillAtRandom(each.type, each.role, positive, ++seed,
                   std::span(each.data.Reserve(each.bytes, true), each.bytes));
  }
  expected_ = OutputsOf(0);
}

std::optional<schema::Packing::Reader> KernelBenchmark::PackingOf(size_t kernel,
                                                                  size_t argument) const {
  for (const auto packing : kernels_.at(kernel)->getPackings()) {
    if (packing.getArgument() == argument) return packing;
  }
  return std::nullopt;
}

int64_t KernelBenchmark::BytesFor(size_t kernel, size_t argument) const {
  const std::optional<schema::Packing::Reader> packing = PackingOf(kernel, argument);
  return packing ? compiler::CountElements(ToVector(packing->getExtents())) *
                       BytesOf(arguments_[argument].type)
                 : arguments_[argument].bytes;
}

const char* KernelBenchmark::DataFor(size_t kernel, size_t argument) {
  Argument& source = arguments_[argument];
  const std::optional<schema::Packing::Reader> packing = PackingOf(kernel, argument);
  if (!packing) return source.data.data();
  if (const std::string form = CanonicalBytes(*packing); form != source.packing) {
    char* next = source.packed.Reserve(BytesFor(kernel, argument), true);
    artifacts::PackedWeight(std::string_view(source.data.data(), source.bytes),
                            BytesOf(source.type), *packing)
        .ReadInPieces([&](std::string_view piece) { next += piece.copy(next, piece.size()); });
    source.packing = form;
  }
  return source.packed.data();
}

void KernelBenchmark::Launch(Device& device, size_t kernel, std::span<void* const> buffers) {
  device.Launch({bundle_->description().getProgram().getSteps()[kernel].getLaunch(), buffers,
                 dimensions_, needs_.at(kernel).first, needs_.at(kernel).second});
}

// Runs a kernel and returns a string for each argument, which is empty unless the argument is an
// output. Outputs are filled with NaNs before the run.
std::vector<std::string> KernelBenchmark::OutputsOf(size_t kernel) {
  std::vector<std::string_view> memory;
  for (size_t i = 0; i < arguments_.size(); ++i) {
    Argument& each = arguments_[i];
    if (each.role == Role::kOutput) each.data.Reserve(each.bytes, true);
    memory.emplace_back(DataFor(kernel, i), BytesFor(kernel, i));
  }
  std::vector<std::string> outputs(arguments_.size());
  WithMemory(*guarded_, memory, [&](const std::vector<void*>& buffers) {
    Launch(*guarded_, kernel, buffers);
    for (size_t i = 0; i < arguments_.size(); ++i) {
      if (arguments_[i].role == Role::kOutput)
        outputs[i] = guarded_->Fetch(buffers[i], arguments_[i].bytes);
    }
  });
  Require(std::ranges::all_of(arguments_, &runtime::Slot::GuardsAreWhole, &Argument::data),
          "it wrote outside its buffers");
  return outputs;
}

void KernelBenchmark::Check(size_t kernel) {
  const std::vector<std::string> outputs = OutputsOf(kernel);
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i] == expected_[i]) continue;
    const ElementType type = arguments_[i].type;
    const double error = compiler::RelativeError(Flat(type, expected_[i]), Flat(type, outputs[i]));
    Require(error <= compiler::ToleranceFor(type), "its result is off by ", error,
            " of the largest value");
  }
}

int64_t KernelBenchmark::TasksOf(size_t kernel) const { return needs_.at(kernel).first; }

// Times do not depend on the values, so packed weights are read from one large block of random
// data. Each launch continues where the previous one stopped.
void KernelBenchmark::Time(const std::function<void(const Timer&)>& use) {
  const auto weight_bytes = [](const Argument& each) {
    return each.role == Role::kWeight ? each.bytes : 0;
  };
  const Argument& largest = *std::ranges::max_element(arguments_, {}, weight_bytes);
  std::vector<std::map<size_t, int64_t>> moving(kernels_.size());  // The bytes of each argument.
  int64_t bytes = 0;
  for (size_t kernel = 0; kernel < kernels_.size(); ++kernel) {
    for (size_t i = 0; i < arguments_.size(); ++i) {
      if (arguments_[i].role != Role::kWeight ||
          (arguments_[i].type != largest.type && !PackingOf(kernel, i)))
        continue;
      moving[kernel][i] = static_cast<int64_t>(AlignUp(BytesFor(kernel, i)));
      bytes = std::max(bytes, moving[kernel][i]);
    }
  }
  const int64_t cache = std::clamp(sysconf(_SC_LEVEL3_CACHE_SIZE), kMinCacheBytes, kMaxCacheBytes);
  if (bytes > 0)
    bytes = std::max<int64_t>(bytes, std::min<uint64_t>(workload_.getModelBytes(), 2 * cache));
  bytes = static_cast<int64_t>(AlignUp(bytes));
  // A Slot would use huge pages, which a bundle's weights do not have.
  std::string room(bytes + protocol::kAlignment, '\0');
  const auto address = reinterpret_cast<uintptr_t>(room.data());
  char* const weights = &room[AlignUp(address) - address];
  FillAtRandom(largest.type, Role::kWeight, positive_, 0, std::span(weights, bytes));

  std::vector<std::string_view> memory;
  for (const Argument& each : arguments_) memory.emplace_back(each.data.data(), each.bytes);
  memory.emplace_back(weights, bytes);
  const std::unique_ptr<Device> device =
      runtime::DeviceFor(*bundle_, {.threads = static_cast<int>(workload_.getThreads())});
  WithMemory(*device, memory, [&](const std::vector<void*>& addresses) {
    int64_t next = 0;
    const auto time = [&](size_t kernel, int launches) {
      std::vector<void*> buffers(addresses.begin(), addresses.end() - 1);
      const Clock::time_point start = Clock::now();
      for (int launch = 0; launch < launches; ++launch) {
        for (const auto& [i, size] : moving[kernel]) {
          if (next + size > bytes) next = 0;
          buffers[i] = static_cast<char*>(addresses.back()) + std::exchange(next, next + size);
        }
        Launch(*device, kernel, buffers);
      }
      device->Wait();
      return std::chrono::duration<double>(Clock::now() - start).count() / launches;
    };
    time(0, 1);
    const int launches =
        static_cast<int>(std::min(std::ceil(kTurnSeconds / time(0, 1)), kMaxLaunchesInTurn));
    use([&](size_t kernel) { return time(kernel, launches); });
  });
}

}  // namespace kiln::worker
