#include "compiler/tuning/search.h"

#include <algorithm>

#include "base/message.h"

namespace kiln::compiler {
namespace {

using Candidate = schema::Candidate::Reader;

constexpr size_t kParents = 6;
constexpr size_t kAttemptsForEach = 100;

// Returns the departures that would change the candidate: those that name one of its decisions and
// choose another of that decision's options.
Departures Applicable(Departures departures, Candidate candidate) {
  Departures kept;
  for (const auto decision : candidate.getDecisions()) {
    auto found = departures.extract(AsString(decision.getName()));
    if (found && found.mapped() != decision.getValue() &&
        std::ranges::binary_search(ToVector(decision.getOptions()), found.mapped()))
      kept.insert(std::move(found));
  }
  return kept;
}

}  // namespace

bool Search::NoteTried(const Departures& departures) {
  std::string text;
  for (const auto& [name, value] : departures) text += Cat(name, "=", value, " ");
  return tried_.insert(std::hash<std::string>()(text)).second;
}

void Search::Mutate(Candidate parent, Departures& child) {
  const auto decision = parent.getDecisions()[Below(parent.getDecisions().size())];
  std::vector<int64_t> others = ToVector(decision.getOptions());
  std::erase(others, decision.getValue());
  if (others.empty()) return;
  // Half the time, take a neighbouring option, since close sizes tend to perform alike.
  const size_t above = std::ranges::lower_bound(others, decision.getValue()) - others.begin();
  const size_t neighbour = std::clamp<size_t>(above + Below(2), 1, others.size()) - 1;
  child[AsString(decision.getName())] = others[Below(2) == 0 ? neighbour : Below(others.size())];
}

void Search::Borrow(const Departures& from, bool all, Departures& child) {
  for (const auto& [name, value] : from) {
    if (all || Below(2) == 0) child[name] = value;
  }
}

std::vector<Departures> Search::Propose(schema::TuningHistory::Reader history,
                                        const std::vector<Departures>& seeds,
                                        const std::vector<Departures>& lessons, size_t count) {
  std::vector<Candidate> parents = ToVector(history.getCandidates());
  for (const Candidate each : parents) NoteTried(ReadDepartures(each.getDepartures()));
  std::erase_if(parents, [](Candidate each) {
    return !(each.getRatio() > 0) || each.getDecisions().size() == 0;
  });
  if (parents.empty()) return {};
  std::ranges::stable_sort(parents, {}, &Candidate::getRatio);
  const auto choose_parent = [&] {
    const size_t most = std::min(kParents, parents.size());
    return parents[std::min(Below(most), Below(most))];
  };

  std::vector<Departures> proposed;
  const auto propose = [&](const Departures& departures) {
    if (proposed.size() < count && NoteTried(departures)) proposed.push_back(departures);
  };
  std::ranges::for_each(seeds, propose);
  for (size_t attempt = 0; proposed.size() < count && attempt < kAttemptsForEach * count;
       ++attempt) {
    const Candidate parent = choose_parent();
    Departures child = ReadDepartures(parent.getDepartures());
    if (const size_t way = Below(6); way < 2 && !lessons.empty()) {
      Borrow(Applicable(lessons[Below(lessons.size())], parent), way == 0, child);
    } else if (way == 2) {
      Borrow(Applicable(ReadDepartures(choose_parent().getDepartures()), parent), false, child);
    } else {
      do Mutate(parent, child);
      while (Below(3) == 0);
    }
    propose(child);
  }
  return proposed;
}

}  // namespace kiln::compiler
