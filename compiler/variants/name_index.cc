#include "compiler/variants/name_index.h"

#include <string_view>

namespace kiln::compiler {
namespace {

// A name is found with at most this many wrappers in front of it.
constexpr int kMostWrappers = 8;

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

void NameIndex::Add(const std::string& name, size_t item) {
  const auto add = [item](std::vector<size_t>& items) {
    if (items.empty() || items.back() != item) items.push_back(item);
  };
  const std::string whole = Modernised(name);
  add(by_name_[whole]);
  size_t dot = whole.find('.');
  for (int i = 0; i < kMostWrappers && dot != std::string::npos; ++i) {
    add(by_ending_[whole.substr(dot + 1)]);
    dot = whole.find('.', dot + 1);
  }
}

std::vector<size_t> NameIndex::Find(const std::string& name) const {
  const std::string whole = Modernised(name);
  if (by_name_.contains(whole)) return by_name_.at(whole);
  if (by_ending_.contains(whole)) return by_ending_.at(whole);
  const std::string inner = whole.substr(whole.find('.') + 1);
  const bool is_bare = inner == "weight" || inner == "bias";
  return !is_bare && by_name_.contains(inner) ? by_name_.at(inner) : std::vector<size_t>();
}

}  // namespace kiln::compiler
