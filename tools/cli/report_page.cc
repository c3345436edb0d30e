#include "tools/cli/report_page.h"

#include <algorithm>

#include "base/text.h"
#include "tools/cli/commands.h"
#include "tools/cli/fleet_summary.h"
#include "tools/cli/html_page.h"

namespace kiln::cli {
namespace {

using client::ModelResult;

using Status = client::RunResult::Status;

// A column is left out if it is empty for every model.
struct ReportColumn {
  HtmlPage::Column column;
  std::string SummaryRow::* cell;
};

std::vector<ReportColumn> ColumnsFor(const std::vector<SummaryRow>& rows) {
  std::vector<ReportColumn> columns = {
      {{"Model", "long"}, &SummaryRow::model},
      {{"Target"}, &SummaryRow::target},
      {{"Compiles"}, &SummaryRow::compiles},
      {{"Matches"}, &SummaryRow::matches},
      {{"Error", "number"}, &SummaryRow::error},
      {{"Timed on", "long quiet"}, &SummaryRow::shapes},
      {{"Kiln, ms", "number"}, &SummaryRow::milliseconds},
      {{"ONNX Runtime, ms", "number"}, &SummaryRow::peer_milliseconds},
      {{"Speed-up", "number"}, &SummaryRow::speedup}};
  std::erase_if(columns, [&](const ReportColumn& column) {
    return std::ranges::all_of(rows, &std::string::empty, column.cell);
  });
  return columns;
}

std::string ClassOf(const ReportColumn& column, const std::string& text) {
  if (!column.column.style_class.empty()) return column.column.style_class;
  return text == "yes" ? "good" : (text == "no" || text == "cannot run" ? "bad" : "");
}

void AddTotals(const client::Report& report, bool checked, HtmlPage& page) {
  const FleetTotals totals = TotalsOf(report);
  page.AddFigure("Compile", Cat(totals.compiled, " of ", report.models.size()));
  if (checked) {
    page.AddFigure("Match", Cat(totals.matching, " of ", totals.compiled));
    page.AddFigure("Differ", Cat(totals.differing));
  }
  if (totals.not_running > 0) page.AddFigure("Cannot run", Cat(totals.not_running));
  if (totals.speedup) {
    page.AddFigure(totals.raced > 1 ? Cat("Mean speed-up of ", totals.raced) : "Speed-up",
                   RatioText(*totals.speedup));
  }
  if (totals.threads > 0) page.AddFigure("Threads", Cat(totals.threads));
}

}  // namespace

std::string ReportPage(const client::Report& report) {
  std::vector<SummaryRow> rows;
  SpeedScale scale;
  bool draws = false;
  for (const ModelResult& model : report.models) {
    rows.push_back(SummaryOf(model));
    if (model.peer.bench.status != Status::kPassed) continue;
    scale.Hold(model.peer.speedup.low);
    scale.Hold(model.peer.speedup.high);
    draws = true;
  }
  const bool checked = !std::ranges::all_of(rows, &std::string::empty, &SummaryRow::matches);
  HtmlPage page(report.peer ? "Kiln against ONNX Runtime" : "Kiln's report");
  AddTotals(report, checked, page);

  const std::vector<ReportColumn> columns = ColumnsFor(rows);
  std::vector<HtmlPage::Column> headings;
  for (const ReportColumn& column : columns) headings.push_back(column.column);
  if (draws) headings.emplace_back();
  const pugi::xml_node table = page.AddTable(headings);
  for (size_t i = 0; const SummaryRow& row : rows) {
    const pugi::xml_node line = AddElement(table, "tr");
    for (const ReportColumn& column : columns)
      AddElement(line, "td", row.*column.cell, ClassOf(column, row.*column.cell));
    if (const client::PeerResult& peer = report.models[i++].peer; !row.speedup.empty())
      scale.Draw(AddElement(line, "td"), peer.speedup, row.matches == "no");
    for (const std::string& remark : row.remarks) {
      AddElement(AddElement(table, "tr", "", "remark"), "td", remark).append_attribute("colspan") =
          headings.size();
    }
  }

  if (checked)
    page.AddParagraph(
        "An error is the largest difference, as a share of the output's largest value.");
  if (draws) {
    page.AddParagraph(
        "A speed-up is ONNX Runtime's time divided by Kiln's: the median of the rounds, with their "
        "quartiles. The mean is geometric, and leaves out the models that differ. ONNX Runtime's "
        "time includes a "
        "call from Python, of a few microseconds. " +
        scale.Legend());
  }
  page.AddParagraph(
      Cat("Kiln ", Version(), report.peer ? ", ONNX Runtime " + report.peer->version : ""));
  return page.Text();
}

}  // namespace kiln::cli
