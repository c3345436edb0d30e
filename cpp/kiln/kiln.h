// Kiln for C++20: builds a graph, compiles it and runs it. Link with libkiln_runtime.
//
// It is all in headers, so that it fits any compiler and C++ library.
#pragma once

#include "kiln/compile.h"
#include "kiln/graph.h"
#include "kiln/session.h"
