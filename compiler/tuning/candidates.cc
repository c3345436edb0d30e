#include "compiler/tuning/candidates.h"

#include "base/message.h"
#include "compiler/ir/graph_text.h"

namespace kiln::compiler {

Departures ReadDepartures(DepartureList::Reader list) {
  Departures departures;
  for (const auto each : list) departures[AsString(each.getName())] = each.getValue();
  return departures;
}

void WriteDepartures(const Departures& departures, DepartureList::Builder list) {
  for (uint32_t i = 0; const auto& [name, value] : departures) {
    list[i].setName(name);
    list[i++].setValue(value);
  }
}

void WriteCandidate(const Decisions& decisions, schema::Candidate::Builder out) {
  Departures departures;
  auto list = out.initDecisions(decisions.made().size());
  for (uint32_t i = 0; const auto& [name, decision] : decisions.made()) {
    if (decision.value != decision.by_rule) departures[name] = decision.value;
    list[i].setName(name);
    list[i].setValue(decision.value);
    Fill(list[i++].initOptions(decision.options.size()), decision.options);
  }
  WriteDepartures(departures, out.initDepartures(departures.size()));
}

std::string FamilyOf(const Graph& group) {
  std::string text;
  for (const auto& node : group.nodes) {
    if (node->op != Op::kContract && node->op != Op::kWindow) continue;
    text += Cat(node->op, PrintAttributes(node->attributes), node->type().Plain());
    for (const Value operand : node->operands) text += Cat(operand.type());
  }
  return text;
}

}  // namespace kiln::compiler
