#pragma once

// Checks that what clients saw of one tag is linearisable: that some order of their operations,
// which keeps those that did not overlap in their order, gives each the answer that it got.

#include <algorithm>
#include <array>
#include <cstdint>
#include <ostream>
#include <set>
#include <string>
#include <vector>

#include "base/text.h"

namespace kiln::coordinator::failover {

struct TagOperation {
  enum class Kind : uint8_t { kMove, kRollBack, kRemove, kRead };
  using Versions = std::vector<std::string>;  // The latest first.

  Kind kind;
  uint64_t began;
  uint64_t ended;
  Versions versions;  // The one that it moves the tag to, or all that it read.
  bool succeeded = true;

  // Returns false if the operation cannot have had its answer from a tag with these versions.
  bool ApplyTo(Versions& tag) const {
    constexpr size_t kVersionsKept = 10;
    switch (kind) {
      case Kind::kMove:
        if (succeeded && (tag.empty() || tag[0] != versions[0]))
          tag.insert(tag.begin(), versions[0]);
        tag.resize(std::min(tag.size(), kVersionsKept));
        return true;
      case Kind::kRollBack:
        if (succeeded != (tag.size() > 1)) return false;
        if (succeeded) tag.erase(tag.begin());
        return true;
      case Kind::kRemove:
        tag.clear();
        return true;
      case Kind::kRead:
        return tag == versions;
    }
    return false;
  }
};

inline std::ostream& operator<<(std::ostream& out, const TagOperation& operation) {
  constexpr std::array kNames = {"move", "roll back", "remove", "read"};
  return out << operation.began << "-" << operation.ended << " "
             << kNames.at(static_cast<size_t>(operation.kind)) << " " << Join(operation.versions)
             << (operation.succeeded ? "" : " (refused)");
}

inline bool IsLinearisable(const std::vector<TagOperation>& history) {
  using State = std::pair<std::vector<bool>, TagOperation::Versions>;
  std::set<State> states = {{std::vector<bool>(history.size()), {}}};
  for (size_t placed = 0; placed < history.size(); ++placed) {
    std::set<State> next;
    for (const auto& [is_placed, tag] : states) {
      uint64_t first_end = UINT64_MAX;
      for (size_t i = 0; i < history.size(); ++i) {
        if (!is_placed[i]) first_end = std::min(first_end, history[i].ended);
      }
      for (size_t i = 0; i < history.size(); ++i) {
        if (is_placed[i] || history[i].began > first_end) continue;
        State state{is_placed, tag};
        state.first[i] = true;
        if (history[i].ApplyTo(state.second)) next.insert(std::move(state));
      }
    }
    states = std::move(next);
  }
  return !states.empty();
}

}  // namespace kiln::coordinator::failover
