// `kiln diff`, and its three forms of output.

#include <algorithm>
#include <array>
#include <iostream>
#include <pugixml.hpp>
#include <utility>

#include "base/atomic_file.h"
#include "client/report/report_file.h"
#include "tools/cli/commands.h"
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

// Returns the text on one line, and without the characters that XML cannot hold.
std::string Line(const std::string& text) {
  std::string line = Printable(text);
  std::ranges::replace(line, '\n', ' ');
  for (const std::string_view banned : {"\uFFFE", "\uFFFF"}) {
    for (size_t at = 0; (at = line.find(banned, at)) != std::string::npos;)
      line.replace(at, banned.size(), "\uFFFD");
  }
  return line;
}

std::vector<std::string> LinesOf(const Comparison& model, size_t most_groups) {
  std::vector<std::string> lines = model.regressions;
  lines.insert(lines.end(), model.notes.begin(), model.notes.end());
  for (size_t i = 0; i < std::min(model.groups.size(), most_groups); ++i)
    lines.push_back("group " + model.groups[i]);
  if (model.groups.size() > most_groups)
    lines.push_back(
        Cat("and ", model.groups.size() - most_groups, " more; --junit lists all groups"));
  std::ranges::transform(lines, lines.begin(), Line);
  return lines;
}

std::string Text(const Comparisons& all) {
  std::string text;
  for (const Comparison& model : all) {
    if (model.verdict == Verdict::kSame) continue;
    text += Cat(NameOf(model.verdict), ": ", Line(model.name + " for " + model.target), "\n  ",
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
    text += Cat("- ", Code(Line(model.name)), " for ", Code(Line(model.target)), "\n");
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
    test.append_attribute("classname") = Line(model.target).c_str();
    test.append_attribute("name") = Line(model.name).c_str();
    if (model.verdict == Verdict::kSame) continue;
    const bool regressed = model.verdict == Verdict::kRegressed;
    pugi::xml_node detail = test.append_child(
        regressed ? "failure" : (model.verdict == Verdict::kChanged ? "system-out" : "skipped"));
    if (model.verdict != Verdict::kChanged)
      detail.append_attribute("message") =
          Line(Join(regressed ? model.regressions : model.notes, "; ")).c_str();
    detail.text() = Join(LinesOf(model, model.groups.size()), "\n").c_str();
  }
  std::ostringstream out;
  document.save(out, "  ");
  return std::move(out).str();
}

}  // namespace

int DiffCommand(const DiffArguments& arguments) {
  const client::Report old = AsUsage([&] { return client::ReadReport(arguments.old); });
  const client::Report fresh = AsUsage([&] { return client::ReadReport(arguments.fresh); });
  const Comparisons all = client::Compare(old, fresh, arguments.options);
  std::cout << Text(all) << std::flush;
  if (!arguments.junit.empty()) WriteFile(arguments.junit, Junit(all));
  if (!arguments.markdown.empty()) WriteFile(arguments.markdown, Markdown(all));
  return CountOf(all, Verdict::kRegressed) > 0 ? kModelFailed : kSuccess;
}

}  // namespace kiln::cli
