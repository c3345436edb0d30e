// What the classifiers and regressors of `ai.onnx.ml` have in common. Where the specification is
// vague, as it is about two classes, these follow ONNX Runtime.
#pragma once

#include <string>

#include "compiler/operators/formula.h"

namespace kiln::compiler {

// Returns input 0 as a matrix of floats with one row for each sample.
Real SamplesOf(OnnxNode& n);
// Returns a learned attribute that must be there.
Real LearnedVector(OnnxNode& n, const std::string& name);

// Returns the name of the node's `post_transform`.
std::string TransformOf(OnnxNode& n);
// Applies the node's `post_transform` to each row. A single score is changed only by PROBIT.
Real Transformed(OnnxNode& n, const Real& scores);
// Returns two scores for a model that computes only that of the second class: its negation, or what
// it lacks of 1 if it `is_probability`, and itself.
Real BothClasses(OnnxNode& n, const Real& score, bool is_probability);

// Returns how many labels the node has, or 0 if it has none.
Expr LabelCount(OnnxNode& n);
// Returns the labels of the classes with these numbers, which are [samples, 1], as a vector.
// Returns an empty value if they are strings.
Value LabelsOf(OnnxNode& n, const Real& classes);
// Returns the number of the class with the best score in each row.
Real BestClass(const Real& scores);

}  // namespace kiln::compiler
