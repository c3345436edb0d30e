// Decisions, to and from messages.
#pragma once

#include "compiler/ir/graph.h"
#include "compiler/schedule/decisions.h"
#include "protocol/tuning.capnp.h"

namespace kiln {

using DepartureList = capnp::List<schema::Departure>;

Departures ReadDepartures(DepartureList::Reader list);
// The list must be as long.
void WriteDepartures(const Departures& departures, DepartureList::Builder list);
void WriteCandidate(const Decisions& decisions, schema::Candidate::Builder out);

// Text that is the same for groups with the same contraction or window, whatever else they do.
// Empty for a group with neither.
std::string FamilyOf(const Graph& group);

}  // namespace kiln
