// Steps that the rules for GPUs share.
#pragma once

#include "compiler/schedule/planner.h"

namespace kiln {

// Inlines every local stage that does not reduce. What several passes over a row work out alike,
// LLVM keeps in registers.
void InlineAllBut(Planner& p, const Names& kept);

// How many iterations of the loop make one aligned access of up to 16 bytes.
int64_t ChunkOf(const Planner& p, const std::string& stage, const std::string& loop);

// Vectorises chunks of the last of `loops`, which is the stage's innermost. Returns the loops that
// are left outside them.
Names VectorizeChunks(Planner& p, const std::string& stage, Names loops);

// Has the members of a team take the iterations of adjacent loops in turns.
void SpreadOverTeam(Planner& p, const std::string& stage, const Names& loops, int64_t team);

// The same in chunks, for all of a stage's reducing loops, or else for the given ones.
void ReduceOverTeam(Planner& p, const std::string& stage, int64_t team);
void MapOverTeam(Planner& p, const std::string& stage, const Names& loops, int64_t team);

// Has a weight stored in the order in which the stage's loops now read it, if that can be done.
void PackWeight(Planner& p, const std::string& stage, const std::string& buffer);

}  // namespace kiln
