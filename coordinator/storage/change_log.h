#pragma once

// The log of changes to tags, keys and limits. It is kept in the store, so that it also has the
// changes that were made while no coordinator was writing a log of its own.

#include <string>

#include "artifacts/store/store.h"
#include "protocol/schema/farm.capnp.h"

namespace kiln::coordinator {

// Who made a request.
struct Author {
  std::string key;   // The name of the access key, which the farm has checked.
  std::string user;  // The user and the host, as the client states them.
};

struct LoggedChange {
  std::string event;    // Such as "tag removed".
  std::string kind;     // What the subject is, as the name of a field of the log: "tag" or "key".
  std::string subject;  // The name of the tag or the key, or a limit's size.
  std::string team;
  std::string detail;
  uint64_t request = 0;  // The id that the client gave its request, if any.
};

// Writes `records` and the line of the log about them as one change, which is on disk when the call
// returns.
void WriteChange(artifacts::Store& store, artifacts::Batch records, const Author& author,
                 const LoggedChange& change);

// Returns whether the log has a change that this request made. A client that has lost the answer
// asks again, and by then others may have changed the same tag.
bool WasCarriedOut(artifacts::Store& store, const std::string& team, uint64_t request);

// Answers with the changes that the log still has, oldest first.
void ListChanges(artifacts::Store& store, schema::FromCoordinator::Builder answer);

}  // namespace kiln::coordinator
