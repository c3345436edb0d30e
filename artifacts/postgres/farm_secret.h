#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/digest.h"

namespace kiln::artifacts {

// The secret with which a farm's own key is encrypted in the database. So a dump of the database
// does not let its reader pose as the farm.
class FarmSecret {
 public:
  // Blanks and a byte order mark around the text do not count. Throws an invalid-input error, which
  // does not quote the text, if that is too short or is not ASCII.
  explicit FarmSecret(std::string_view text);

  std::string Seal(std::string_view plain) const;
  // Returns nothing if the bytes were sealed with another secret, or have been changed.
  std::optional<std::string> Open(std::string_view sealed) const;

 private:
  Digest key_;
};

}  // namespace kiln::artifacts
