#pragma once

#include <nlohmann/json.hpp>
#include <string_view>

#include "base/error.h"
#include "protocol/checkpoint/checkpoint.h"

namespace kiln::protocol {

// Parses a JSON object, and returns what `read` makes of it. Malformed text, and a field that is
// missing or of the wrong type, are invalid-input errors.
template <typename Json = nlohmann::json, typename Read>
auto ReadJsonObject(std::string_view text, const Read& read) try {
  Require(text.size() <= kMaxCheckpointJsonBytes, "its JSON is past the limit of ",
          kMaxCheckpointJsonBytes >> 20, " MiB");
  const Json json = Json::parse(text);
  Require(json.is_object(), "its JSON is not an object");
  return read(json);
} catch (const nlohmann::json::exception& error) {
  throw InvalidInput("its JSON is not as it should be: ", error.what());
}

}  // namespace kiln::protocol
