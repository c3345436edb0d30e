#pragma once

#include <cerrno>
#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <system_error>

#include "base/text.h"

namespace kiln {

// What the caller should do about an error. The numbers travel on the wire.
enum class ErrorKind : uint8_t {
  kInvalidInput = 0,  // The user must correct the input.
  kUnsupported = 1,   // The input is valid, and Kiln cannot handle it.
  kTransient = 2,     // The farm or the store failed; trying again may work.
  kInternal = 3,      // A fault in Kiln.
};

// The exception that Kiln throws. The functions below make one of each kind from the parts of its
// message.
class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message, bool is_wait = false)
      : std::runtime_error(message), kind_(kind), is_wait_(is_wait) {}

  ErrorKind kind() const { return kind_; }

  // Returns a copy whose message is prefixed with `place`, such as a file, a node or a pass.
  Error In(const std::string& place) const { return {kind_, place + ": " + what(), is_wait_}; }

  // Returns whether the error says that the input cannot be handled, rather than that something
  // went wrong. Only after such an error may a caller fall back to another method.
  bool is_refusal() const {
    return kind_ == ErrorKind::kInvalidInput || kind_ == ErrorKind::kUnsupported;
  }

  // Returns whether this transient error should fail nothing. The work waits, as for a database
  // that is away, and is then done again. This does not travel on the wire.
  bool is_wait() const { return is_wait_; }

 private:
  ErrorKind kind_;
  bool is_wait_;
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
Error MustWait(const Parts&... parts) {
  return {ErrorKind::kTransient, Cat(parts...), true};
}

template <typename... Parts>
Error Internal(const Parts&... parts) {
  return {ErrorKind::kInternal, Cat("internal error: ", parts...)};
}

// Throws an invalid-input error unless `condition` holds.
template <typename... Parts>
void Require(bool condition, const Parts&... parts) {
  if (!condition) throw InvalidInput(parts...);
}

// Runs `attempt`. Returns the error if it throws a refusal (see Error::is_refusal), and nothing if
// it succeeds. Any other exception propagates.
template <typename Attempt>
std::optional<Error> RefusalOf(const Attempt& attempt) {
  try {
    attempt();
    return std::nullopt;
  } catch (const Error& error) {
    if (!error.is_refusal()) throw;
    return error;
  }
}

inline std::string ErrnoText() { return std::generic_category().message(errno); }

}  // namespace kiln
