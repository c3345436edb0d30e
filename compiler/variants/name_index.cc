#include "compiler/variants/name_index.h"

#include <string_view>

namespace kiln::compiler {
namespace {

// A name is found with at most this many wrappers in front of it.
constexpr int kMostWrappers = 4;

// Old checkpoints of BERT have other names for the parameters of a layer norm.
std::string Modernised(std::string name) {
  for (const auto& [old, now] : {std::pair<std::string_view, const char*>(".gamma", ".weight"),
                                 std::pair<std::string_view, const char*>(".beta", ".bias")}) {
    if (name.ends_with(std::string("LayerNorm").append(old)))
      name.replace(name.size() - old.size(), old.size(), now);
  }
  return name;
}

}  // namespace

// No wrapper is a numbered member of a list, so layer1.0.conv1 does not pass for conv1.
void NameIndex::Add(const std::string& name, size_t item) {
  const std::string whole = Modernised(name);
  size_t start = 0;
  for (int wrappers = 0; wrappers <= kMostWrappers; ++wrappers) {
    Entry& entry = by_ending_.try_emplace(whole.substr(start), wrappers).first->second;
    if (wrappers < entry.wrappers) entry = {wrappers};
    if (wrappers == entry.wrappers && (entry.items.empty() || entry.items.back() != item))
      entry.items.push_back(item);
    const size_t dot = whole.find('.', start);
    if (dot == std::string::npos || whole.find_first_not_of("0123456789", start) == dot) return;
    start = dot + 1;
  }
}

std::vector<size_t> NameIndex::Find(const std::string& name) const {
  const std::string whole = Modernised(name);
  if (const auto found = by_ending_.find(whole); found != by_ending_.end())
    return found->second.items;
  const std::string inner = whole.substr(whole.find('.') + 1);
  const auto found = by_ending_.find(inner);
  if (found == by_ending_.end() || found->second.wrappers > 0 || inner == "weight" ||
      inner == "bias")
    return {};
  return found->second.items;
}

}  // namespace kiln::compiler
