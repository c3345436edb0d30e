#pragma once

#include <cerrno>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <system_error>

#include "protocol/text.h"

namespace kiln {

// What the caller should do about an error. The numbers travel on the wire.
enum class ErrorKind : uint8_t {
  kInvalidInput = 0,  // Mend the input.
  kUnsupported = 1,   // The input is valid, and Kiln cannot handle it.
  kTransient = 2,     // The farm or the store failed; trying again may work.
  kInternal = 3,      // A fault in Kiln.
};

class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}

  ErrorKind kind() const { return kind_; }

  // The same error, said of `place`: a file, a node or a pass.
  Error In(const std::string& place) const { return {kind_, place + ": " + what()}; }

 private:
  ErrorKind kind_;
};

template <typename... Parts>
Error InvalidInput(const Parts&... parts) {
  return {ErrorKind::kInvalidInput, Cat(parts...)};
}

template <typename... Parts>
Error Unsupported(const Parts&... parts) {
  return {ErrorKind::kUnsupported, Cat(parts...)};
}

template <typename... Parts>
Error Transient(const Parts&... parts) {
  return {ErrorKind::kTransient, Cat(parts...)};
}

template <typename... Parts>
Error Internal(const Parts&... parts) {
  return {ErrorKind::kInternal, Cat("internal error: ", parts...)};
}

template <typename... Parts>
void Require(bool condition, const Parts&... parts) {
  if (!condition) throw InvalidInput(parts...);
}

inline std::string ErrnoText() { return std::generic_category().message(errno); }

}  // namespace kiln
