#pragma once

#include <algorithm>
#include <string>
#include <variant>

#include "base/error.h"
#include "base/message.h"
#include "protocol/schema/farm.capnp.h"

namespace kiln::protocol {

// The bytes that a job produced, or why it failed.
using Outcome = std::variant<std::string, Error>;

inline void WriteFailure(const Error& error, schema::Failure::Builder out) {
  out.setKind(static_cast<uint8_t>(error.kind()));
  out.setMessage(error.what());
}

inline Error ReadFailure(schema::Failure::Reader in) {
  return {std::min(static_cast<ErrorKind>(in.getKind()), ErrorKind::kInternal),
          AsString(in.getMessage())};
}

inline void WriteOutcome(const Outcome& outcome, schema::Outcome::Builder out) {
  if (const auto* error = std::get_if<Error>(&outcome))
    return WriteFailure(*error, out.initFailure());
  out.setResult(AsData(std::get<std::string>(outcome)));
}

inline Outcome ReadOutcome(schema::Outcome::Reader in) {
  if (in.isResult()) return std::string(AsView(in.getResult()));
  return ReadFailure(in.getFailure());
}

}  // namespace kiln::protocol
