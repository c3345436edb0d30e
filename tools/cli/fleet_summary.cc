#include "tools/cli/fleet_summary.h"

#include <algorithm>
#include <cmath>
#include <format>
#include <iostream>
#include <span>

#include "base/text.h"
#include "tools/cli/records.h"
#include "tools/cli/terminal.h"

namespace kiln::cli {
namespace {

using client::ModelResult;

using Status = client::RunResult::Status;

// With a peer, the question is whether the model matches that, whatever else it was checked with.
const client::CheckResult& DecidingCheck(const ModelResult& model) {
  const bool has_peer = model.peer.check.status != Status::kNotAsked;
  return has_peer && model.check.status != Status::kFailed ? model.peer.check : model.check;
}

// A check that fails without an error never got as far as comparing.
bool DoesNotRun(const ModelResult& model) {
  return model.bench.status == Status::kFailed ||
         (model.check.status == Status::kFailed && !model.check.error);
}

// Returns the first few of the distinct shapes.
std::string ShapesCell(const client::PeerResult& peer) {
  constexpr size_t kShapesShown = 3;
  std::vector<std::string> texts;
  for (const auto& [name, shape] : peer.shapes) {
    const std::string text = Join(shape, "x");
    if (!text.empty() && std::ranges::count(texts, text) == 0) texts.push_back(text);
  }
  if (texts.size() <= kShapesShown) return Join(texts);
  return Cat(Join(std::span(texts).first(kShapesShown)), " and others");
}

std::string TimeCell(const client::BenchResult& bench) {
  return bench.status == Status::kPassed ? MillisecondsText(bench.milliseconds.median) : "";
}

std::vector<std::string> RemarksOn(const ModelResult& model) {
  if (model.error) return {model.error->what()};
  std::vector<std::string> remarks;
  for (const std::string& message : {model.check.message, model.peer.check.message,
                                     model.bench.message, model.peer.bench.message}) {
    if (!message.empty() && std::ranges::count(remarks, message) == 0) remarks.push_back(message);
  }
  return remarks;
}

}  // namespace

SummaryRow SummaryOf(const ModelResult& model) {
  SummaryRow row{model.name, model.target, model.error ? "no" : "yes"};
  row.remarks = RemarksOn(model);
  if (model.error) return row;
  if (model.context && !model.context->left.empty())
    row.compiles = model.context->parts.empty() ? "no" : "in part";
  row.shapes = ShapesCell(model.peer);
  const client::CheckResult& check = DecidingCheck(model);
  if (check.status == Status::kNotRun) row.matches = "unknown";
  if (check.status == Status::kFailed) row.matches = "no";
  if (DoesNotRun(model)) row.matches = "cannot run";
  if (check.status == Status::kPassed) row.matches = "yes";
  if (check.error) row.error = std::format("{:.2g}", *check.error);
  row.milliseconds = TimeCell(model.bench);
  row.peer_milliseconds = TimeCell(model.peer.bench);
  if (const client::Spread& ratio = model.peer.speedup; model.peer.bench.status == Status::kPassed)
    row.speedup = std::format("{} ({:.2f}-{:.2f})", RatioText(ratio.median), ratio.low, ratio.high);
  return row;
}

FleetTotals TotalsOf(const client::Report& report) {
  FleetTotals totals;
  double logarithms = 0;
  for (const ModelResult& model : report.models) {
    const Status status = DecidingCheck(model).status;
    totals.compiled += SummaryOf(model).compiles == "no" ? 0 : 1;
    totals.matching += status == Status::kPassed ? 1 : 0;
    totals.differing += status == Status::kFailed && !DoesNotRun(model) ? 1 : 0;
    totals.not_running += DoesNotRun(model) ? 1 : 0;
    totals.threads = std::max(totals.threads, model.bench.threads);
    if (model.peer.bench.status != Status::kPassed || status == Status::kFailed) continue;
    logarithms += std::log(model.peer.speedup.median);
    ++totals.raced;
  }
  if (totals.raced > 0) totals.speedup = std::exp(logarithms / totals.raced);
  return totals;
}

std::string RatioText(double ratio) { return std::format("{:.2f}x", ratio); }

std::string MillisecondsText(double milliseconds) {
  const double decimals = std::clamp(2 - std::floor(std::log10(milliseconds)), 0.0, 6.0);
  return std::format("{:.{}f}", milliseconds, static_cast<int>(decimals));
}

void PrintFleetTable(const client::Report& report) {
  const std::vector<std::string> columns = {"model", "target",  "compiles",       "matches",
                                            "error", "kiln ms", "onnxruntime ms", "speed-up"};
  nlohmann::ordered_json records = nlohmann::ordered_json::array();
  bool checked = false;
  for (const ModelResult& model : report.models) {
    const SummaryRow row = SummaryOf(model);
    nlohmann::ordered_json& record = records.emplace_back();
    for (size_t i = 0;
         const std::string& cell : {row.model, row.target, row.compiles, row.matches, row.error,
                                    row.milliseconds, row.peer_milliseconds, row.speedup})
      record[columns[i++]] = cell.empty() ? "-" : OneLine(cell);
    checked = checked || !row.matches.empty();
  }
  PrintRecords(records, columns, "no models");
  const FleetTotals totals = TotalsOf(report);
  std::cout << "against ONNX Runtime " << OneLine(report.peer.value().version) << ": "
            << totals.compiled << " of " << report.models.size() << " compile";
  if (checked) std::cout << ", " << totals.matching << " match, " << totals.differing << " differ";
  if (totals.not_running > 0) std::cout << ", " << totals.not_running << " cannot run";
  if (totals.speedup) {
    std::cout << "; a speed-up of " << RatioText(*totals.speedup) << " on "
              << Counted(totals.threads, "thread")
              << (totals.raced > 1 ? Cat(", as the geometric mean of ", totals.raced) : "");
  }
  std::cout << "\n" << std::flush;
}

}  // namespace kiln::cli
