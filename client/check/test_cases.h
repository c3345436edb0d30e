#pragma once

// Finds the inputs and the expected outputs with which a model is checked.

#include <filesystem>
#include <string>
#include <vector>

#include "client/check/check.h"

namespace kiln::client {

struct TestCase {
  std::string name;  // The name of its folder, or empty for seeded inputs.
  Arrays inputs;
  Arrays expected;  // If empty, the reference evaluator provides them.
};

// Returns the model's folder if that holds test_data_set_0 and no other model. Otherwise it returns
// an empty path.
std::filesystem::path TestDataBeside(const std::filesystem::path& model);

// Returns a case for each data set in `test.data` or, if that is empty, one case with seeded
// inputs. Errors name the file.
std::vector<TestCase> TestCasesFor(schema::Program::Reader program, const TestSettings& test,
                                   uint64_t seed);

}  // namespace kiln::client
