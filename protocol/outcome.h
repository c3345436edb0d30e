#pragma once

#include <string>
#include <variant>

#include "protocol/error.h"
#include "protocol/farm.capnp.h"
#include "protocol/message.h"

namespace kiln {

// The bytes that a job or a build produced, or why it failed.
using Outcome = std::variant<std::string, Error>;

inline void WriteOutcome(const Outcome& outcome, schema::Outcome::Builder out) {
  if (const auto* error = std::get_if<Error>(&outcome)) {
    auto failure = out.initFailure();
    failure.setKind(static_cast<uint8_t>(error->kind()));
    failure.setMessage(error->what());
  } else {
    out.setResult(AsData(std::get<std::string>(outcome)));
  }
}

inline Outcome ReadOutcome(schema::Outcome::Reader in) {
  if (in.isResult()) return std::string(AsView(in.getResult()));
  const auto kind =
      std::min(static_cast<ErrorKind>(in.getFailure().getKind()), ErrorKind::kInternal);
  return Error(kind, AsString(in.getFailure().getMessage()));
}

}  // namespace kiln
