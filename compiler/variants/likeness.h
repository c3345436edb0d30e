#pragma once

// Statistical tests of whether two tensors hold the same numbers in some form. They are used to
// refuse what is doubtful, and to recognise quantised layers.

#include <span>

#include "protocol/checkpoint/checkpoint.h"

namespace kiln::compiler {

// Above this, one list of numbers is taken for a scaled or quantised form of the other.
inline constexpr double kAlike = 0.9;

// Returns the magnitude of Pearson's correlation, or 0 if either list is constant.
double Correlation(std::span<const float> a, std::span<const float> b);

// Returns the correlation of a sample of two tensors with equally many elements. With `transposed`,
// the first is a matrix, and is read as its transpose.
double SampledCorrelation(const protocol::StoredTensor& weight, const protocol::StoredTensor& other,
                          bool transposed);

// Returns the highest correlation of a weight or its transpose with a tensor. If one of them is a
// few times as large as the other, each of its parts is tried.
double Likeness(const protocol::StoredTensor& weight, const protocol::StoredTensor& tensor);

// Returns whether a tensor starts with the irregular floats of a trained one. Masks, tables of
// positions and windows start with few values, with whole numbers or with a steady rise or fall.
bool LooksLearned(const protocol::StoredTensor& tensor);

}  // namespace kiln::compiler
