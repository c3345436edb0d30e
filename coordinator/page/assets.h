#pragma once

#include <string_view>
#include <vector>

namespace kiln {

struct Asset {
  std::string_view name;
  std::string_view text;
};

// The files of the dashboard.
std::vector<Asset> PageAssets();

}  // namespace kiln
