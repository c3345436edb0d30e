// Converts tuning candidates to and from messages, and groups similar kernels into families.
#pragma once

#include "compiler/ir/graph.h"
#include "compiler/schedule/decisions.h"
#include "protocol/schema/tuning.capnp.h"

namespace kiln::compiler {

using DepartureList = capnp::List<schema::Departure>;

Departures ReadDepartures(DepartureList::Reader list);
// `list` must already have one element for each departure.
void WriteDepartures(const Departures& departures, DepartureList::Builder list);
// Writes each decision with its options, and lists those that depart from the rules.
void WriteCandidate(const Decisions& decisions, schema::Candidate::Builder out);

// Returns a key that is equal for groups with the same contractions and windows, whatever else they
// compute. Returns an empty string for a group with neither.
std::string FamilyOf(const Graph& group);

}  // namespace kiln::compiler
