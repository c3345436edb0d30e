#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "protocol/bundle/bundle.capnp.h"
#include "runtime/expressions.h"

namespace kiln::runtime {

// Returns the sum of some terms of a KernelWork, given the values of its expressions.
double SumOf(capnp::List<schema::KernelWork::Term>::Reader terms, std::span<const int64_t> values);

// Works out how many threads the launches of one kernel can use. It remembers its last answer,
// because most launches have the dimensions of the one before.
class LaunchWidth {
 public:
  explicit LaunchWidth(schema::KernelWork::Reader work) : work_(work) {}

  // Returns a number from 1 to `tasks`, or 0 if there are no tasks.
  int64_t For(std::span<const int64_t> dimensions, int64_t tasks);

 private:
  schema::KernelWork::Reader work_;
  Expressions expressions_;
  std::vector<int64_t> dimensions_;
  std::vector<int64_t> values_;
  int64_t threads_ = 0;  // For those dimensions and any number of tasks, or 0 before the first use.
};

}  // namespace kiln::runtime
