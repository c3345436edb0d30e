#include "compiler/ir/fallbacks.h"

#include <ranges>
#include <string_view>

namespace kiln::compiler {
namespace {

// A group's origin is those of its nodes with this between them. A node's name may hold it too, so
// a node is known by the part before it.
constexpr std::string_view kBetweenOrigins = ", ";

}  // namespace

void Fallbacks::Add(const std::string& origin, const std::string& reason) {
  reasons_.emplace(origin.substr(0, origin.find(kBetweenOrigins)), reason);
}

std::string Fallbacks::Of(const Node& group) const {
  for (const auto part : std::views::split(group.origin, kBetweenOrigins)) {
    const auto found = reasons_.find(std::string_view(part.begin(), part.end()));
    if (found != reasons_.end()) return found->second;
  }
  return {};
}

}  // namespace kiln::compiler
