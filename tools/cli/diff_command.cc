// `kiln diff`, and its four forms of output.

#include <algorithm>
#include <array>
#include <iostream>
#include <pugixml.hpp>
#include <utility>

#include "base/atomic_file.h"
#include "client/report/report_file.h"
#include "tools/cli/commands.h"
#include "tools/cli/fleet_summary.h"
#include "tools/cli/html_page.h"
#include "tools/cli/terminal.h"

namespace kiln::cli {
namespace {

using client::Comparison;

using Comparisons = std::vector<Comparison>;
using Verdict = Comparison::Verdict;

constexpr std::array kVerdicts = {"regressed", "still failing", "not fully judged", "changed",
                                  "unchanged"};
constexpr size_t kGroupsShown = 20;

const char* NameOf(Verdict verdict) { return kVerdicts.at(static_cast<size_t>(verdict)); }

int64_t CountOf(const Comparisons& all, Verdict verdict) {
  return std::ranges::count(all, verdict, &Comparison::verdict);
}

std::string Summary(const Comparisons& all) {
  std::vector<std::string> counts;
  for (size_t i = 0; i < kVerdicts.size(); ++i) {
    if (const int64_t count = CountOf(all, static_cast<Verdict>(i)); count > 0 || i == 0)
      counts.push_back(Cat(count, " ", kVerdicts.at(i)));
  }
  return Cat(Counted(std::ssize(all), "model"), ": ", Join(counts));
}

std::vector<std::string> LinesOf(const Comparison& model, size_t most_groups) {
  std::vector<std::string> lines = model.regressions;
  lines.insert(lines.end(), model.notes.begin(), model.notes.end());
  for (size_t i = 0; i < std::min(model.groups.size(), most_groups); ++i)
    lines.push_back("group " + model.groups[i]);
  if (model.groups.size() > most_groups)
    lines.push_back(
        Cat("and ", model.groups.size() - most_groups, " more; --junit lists all groups"));
  std::ranges::transform(lines, lines.begin(), OneLine);
  return lines;
}

std::string Text(const Comparisons& all) {
  std::string text;
  for (const Comparison& model : all) {
    if (model.verdict == Verdict::kSame) continue;
    text += Cat(NameOf(model.verdict), ": ", OneLine(model.name + " for " + model.target), "\n  ",
                Join(LinesOf(model, kGroupsShown), "\n  "), "\n");
  }
  return text + Summary(all) + "\n";
}

// Returns the line as a Markdown code span, in which nothing is markup, a link or a mention. Its
// fence is longer than any run of backticks in it.
std::string Code(const std::string& line) {
  size_t longest = 0;
  for (size_t run = 0; const char c : line)
    longest = std::max(longest, run = c == '`' ? run + 1 : 0);
  const std::string fence(longest + 1, '`');
  return Cat(fence, " ", line, " ", fence);
}

std::string Markdown(const Comparisons& all) {
  std::string text = Cat("## Kiln\n\n", Summary(all), ".\n");
  Verdict section = Verdict::kSame;
  for (const Comparison& model : all) {
    if (model.verdict == Verdict::kSame) continue;
    if (std::exchange(section, model.verdict) != model.verdict)
      text += Cat("\n### ", NameOf(section), "\n\n");
    text += Cat("- ", Code(OneLine(model.name)), " for ", Code(OneLine(model.target)), "\n");
    for (const std::string& line : LinesOf(model, kGroupsShown))
      text += Cat("  - ", Code(line), "\n");
  }
  return text;
}

std::string Junit(const Comparisons& all) {
  pugi::xml_document document;
  pugi::xml_node suite = document.append_child("testsuites").append_child("testsuite");
  suite.append_attribute("name") = "kiln";
  suite.append_attribute("tests") = all.size();
  suite.append_attribute("failures") = CountOf(all, Verdict::kRegressed);
  suite.append_attribute("errors") = 0;
  suite.append_attribute("skipped") =
      CountOf(all, Verdict::kStillFailing) + CountOf(all, Verdict::kUnjudged);
  for (const Comparison& model : all) {
    pugi::xml_node test = suite.append_child("testcase");
    test.append_attribute("classname") = OneLine(model.target).c_str();
    test.append_attribute("name") = OneLine(model.name).c_str();
    if (model.verdict == Verdict::kSame) continue;
    const bool regressed = model.verdict == Verdict::kRegressed;
    pugi::xml_node detail = test.append_child(
        regressed ? "failure" : (model.verdict == Verdict::kChanged ? "system-out" : "skipped"));
    if (model.verdict != Verdict::kChanged)
      detail.append_attribute("message") =
          OneLine(Join(regressed ? model.regressions : model.notes, "; ")).c_str();
    detail.text() = Join(LinesOf(model, model.groups.size()), "\n").c_str();
  }
  std::ostringstream out;
  document.save(out, "  ");
  return std::move(out).str();
}

void AddChanges(const Comparison& model, pugi::xml_node cell) {
  for (const std::string& line : model.regressions) AddElement(cell, "div", line, "bad");
  for (const std::string& line : model.notes) AddElement(cell, "div", line);
  if (model.groups.empty()) return;
  const pugi::xml_node groups = AddElement(cell, "details");
  AddElement(groups, "summary", Counted(std::ssize(model.groups), "changed group"));
  for (const std::string& line : model.groups) AddElement(groups, "div", line);
}

std::string Html(const Comparisons& all) {
  HtmlPage page("Kiln's comparison of two reports");
  for (size_t i = 0; i < kVerdicts.size(); ++i)
    page.AddFigure(kVerdicts.at(i), Cat(CountOf(all, static_cast<Verdict>(i))));
  SpeedScale scale;
  bool draws = false;
  for (const Comparison& model : all) {
    if (model.speed) scale.Hold(1 / model.speed->ratio);
    draws = draws || model.speed;
  }
  std::vector<HtmlPage::Column> columns = {{"Model"}, {"Target"}, {"Verdict"}, {"Changes"}};
  if (draws)
    columns.insert(columns.end(),
                   {{"Old, ms", "number"}, {"New, ms", "number"}, {"Speed-up", "number"}, {}});
  const pugi::xml_node table = page.AddTable(columns);
  for (const Comparison& model : all) {
    const pugi::xml_node row = AddElement(table, "tr");
    AddElement(row, "td", model.name, "long");
    AddElement(row, "td", model.target);
    AddElement(row, "td", NameOf(model.verdict), model.verdict == Verdict::kRegressed ? "bad" : "");
    AddChanges(model, AddElement(row, "td", "", "long"));
    if (!model.speed) continue;
    const auto [ratio, before] = *model.speed;
    AddElement(row, "td", MillisecondsText(before), "number");
    AddElement(row, "td", MillisecondsText(before * ratio), "number");
    AddElement(row, "td", RatioText(1 / ratio), "number");
    scale.Draw(AddElement(row, "td"), {1 / ratio, 1 / ratio, 1 / ratio});
  }
  if (draws) page.AddParagraph("Only bundles that differ are timed. " + scale.Legend());
  return page.Text();
}

}  // namespace

int DiffCommand(const DiffArguments& arguments) {
  const client::Report old = AsUsage([&] { return client::ReadReport(arguments.old); });
  const client::Report fresh = AsUsage([&] { return client::ReadReport(arguments.fresh); });
  const Comparisons all = client::Compare(old, fresh, arguments.options);
  std::cout << Text(all) << std::flush;
  if (!arguments.junit.empty()) WriteFile(arguments.junit, Junit(all));
  if (!arguments.markdown.empty()) WriteFile(arguments.markdown, Markdown(all));
  if (!arguments.html.empty()) WriteFile(arguments.html, Html(all));
  return CountOf(all, Verdict::kRegressed) > 0 ? kModelFailed : kSuccess;
}

}  // namespace kiln::cli
