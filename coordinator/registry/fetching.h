#pragma once

// The part of the registry that only reads, and that a standby therefore serves too.

#include "coordinator/auth/access.h"
#include "coordinator/storage/downloads.h"

namespace kiln::coordinator {

// Handles a request for which IsForFetching holds.
void AnswerFetching(artifacts::Store& store, Downloads& downloads, const std::string& team,
                    Call& call, Call::Answer answer);

// Returns the record of a team's published bundle. Throws an invalid-input error if there is none.
Parsed<schema::Published> PublishedBundle(artifacts::Store& store, const std::string& team,
                                          capnp::Data::Reader digest);

}  // namespace kiln::coordinator
