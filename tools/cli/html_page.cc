#include "tools/cli/html_page.h"

#include <algorithm>
#include <cmath>
#include <format>
#include <sstream>

#include "base/text.h"
#include "tools/cli/terminal.h"

namespace kiln::cli {
namespace {

constexpr std::string_view kPageHead = R"(<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
:root {
  color-scheme: light dark;
  --quiet: light-dark(#5b636d, #9aa3ad);
  --line: light-dark(#dde1e5, #343a41);
  --panel: light-dark(#f5f6f8, #1d2126);
  --good: light-dark(#17753a, #5fd38a);
  --bad: light-dark(#c21f30, #ff7b86);
}
body { margin: 0; font: 14px/1.45 system-ui, sans-serif; }
main { max-width: 1400px; margin: auto; padding: 0 20px 40px; }
h1 { font-size: 22px; }
dl { display: flex; flex-wrap: wrap; gap: 12px; margin: 0 0 20px; }
dl div { flex: 1 1 130px; padding: 10px 14px; border-radius: 6px; background: var(--panel); }
dd { margin: 0; font-size: 20px; }
dt, th, p, summary, .quiet { color: var(--quiet); }
.scroll { overflow-x: auto; }
table { width: 100%; border-collapse: collapse; font-variant-numeric: tabular-nums; }
tr { border-top: 1px solid var(--line); }
thead tr, tr.remark { border: none; }
th, td { padding: 6px 16px 6px 0; text-align: left; vertical-align: top; white-space: nowrap; }
th { font-weight: 500; }
.number { text-align: right; }
.long { max-width: 480px; white-space: normal; overflow-wrap: break-word; }
.remark td { padding: 0 0 6px 16px; color: var(--quiet); }
.remark td { white-space: normal; overflow-wrap: anywhere; }
.good { color: var(--good); }
.bad { color: var(--bad); }
svg { display: block; width: 200px; height: 20px; overflow: visible; }
rect { fill: currentColor; opacity: 0.75; }
line { stroke: var(--line); }
line.mark { stroke: CanvasText; }
</style>
)";

void AddSvgLine(pugi::xml_node svg, const char* style_class, double x1, int y1, double x2, int y2) {
  pugi::xml_node line = AddElement(svg, "line", "", style_class);
  line.append_attribute("x1") = std::format("{:.2f}%", x1).c_str();
  line.append_attribute("y1") = y1;
  line.append_attribute("x2") = std::format("{:.2f}%", x2).c_str();
  line.append_attribute("y2") = y2;
}

}  // namespace

pugi::xml_node AddElement(pugi::xml_node parent, const char* name, const std::string& text,
                          const std::string& style_class) {
  pugi::xml_node element = parent.append_child(name);
  if (!style_class.empty()) element.append_attribute("class") = style_class.c_str();
  if (!text.empty()) element.text() = OneLine(text).c_str();
  return element;
}

HtmlPage::HtmlPage(const char* title) {
  AddElement(document_, "title", title);
  main_ = AddElement(document_, "main");
  AddElement(main_, "h1", title);
  figures_ = AddElement(main_, "dl");
}

void HtmlPage::AddParagraph(const std::string& text) { AddElement(main_, "p", text); }

void HtmlPage::AddFigure(const std::string& label, const std::string& value) {
  const pugi::xml_node tile = AddElement(figures_, "div");
  AddElement(tile, "dt", label);
  AddElement(tile, "dd", value);
}

pugi::xml_node HtmlPage::AddTable(const std::vector<Column>& columns) {
  const pugi::xml_node table = AddElement(AddElement(main_, "div", "", "scroll"), "table");
  const pugi::xml_node headings = AddElement(AddElement(table, "thead"), "tr");
  for (const Column& column : columns)
    AddElement(headings, "th", column.heading, column.style_class);
  return AddElement(table, "tbody");
}

std::string HtmlPage::Text() const {
  std::ostringstream out;
  out << kPageHead;
  document_.save(
      out, "", pugi::format_raw | pugi::format_no_declaration | pugi::format_no_empty_element_tags);
  out << "\n";
  return std::move(out).str();
}

void SpeedScale::Hold(double ratio) {
  lowest_ = std::min(lowest_, std::floor(std::log2(ratio)));
  highest_ = std::max(highest_, std::ceil(std::log2(ratio)));
}

void SpeedScale::Draw(pugi::xml_node parent, const client::Spread& ratio, bool muted) const {
  const pugi::xml_node svg =
      AddElement(parent, "svg", "", muted ? "quiet" : (ratio.median >= 1 ? "good" : "bad"));
  for (int power = static_cast<int>(lowest_); power <= highest_; ++power)
    AddSvgLine(svg, "", PlaceOf(std::exp2(power)), 0, PlaceOf(std::exp2(power)), 20);
  const double start = PlaceOf(1);
  const double end = PlaceOf(ratio.median);
  pugi::xml_node bar = AddElement(svg, "rect");
  bar.append_attribute("x") = std::format("{:.2f}%", std::min(start, end)).c_str();
  bar.append_attribute("y") = 4;
  bar.append_attribute("width") = std::format("{:.2f}%", std::abs(end - start)).c_str();
  bar.append_attribute("height") = 12;
  AddSvgLine(svg, "mark", start, 0, start, 20);
  AddSvgLine(svg, "mark", PlaceOf(ratio.low), 10, PlaceOf(ratio.high), 10);
}

std::string SpeedScale::Legend() const {
  return Cat("Bars start from 1x, and each line of their grid is a doubling, from ",
             std::exp2(lowest_), "x to ", std::exp2(highest_), "x.");
}

double SpeedScale::PlaceOf(double ratio) const {
  return 100 * (std::log2(ratio) - lowest_) / (highest_ - lowest_);
}

}  // namespace kiln::cli
