#pragma once

// Keeps the last file descriptors below the process's limit from the farm's peers, so that the
// coordinator can still open its files and answer /health. A peer that would need one of them is
// hung up on, and tries again. This holds in every program that links this file.

#include <string>

namespace kiln::coordinator {

// Lets the connections that the calling thread accepts have reserved descriptors.
void AcceptIntoReserve();

// Returns a sentence for an operator if the process has nearly used up its descriptors, and
// otherwise an empty string. It takes time in proportion to their number.
std::string DescriptorShortage();

}  // namespace kiln::coordinator
