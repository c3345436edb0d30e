#pragma once

#include <string_view>
#include <vector>

namespace kiln::coordinator {

struct Asset {
  std::string_view name;
  std::string_view text;
};

// Returns the dashboard's files, which the build embeds in the program.
std::vector<Asset> PageAssets();

}  // namespace kiln::coordinator
