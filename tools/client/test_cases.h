#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "tools/client/check.h"

namespace kiln {

struct TestCase {
  std::string name;  // Of its folder. Empty for seeded inputs.
  Arrays inputs;
  Arrays expected;  // Empty if the reference evaluator is to decide.
};

// The folder of a model that has test_data_set folders beside it and no other model, or nothing.
std::filesystem::path TestDataBeside(const std::filesystem::path& model);

// Those of the settings' test data, or else one with seeded inputs. Errors name the file.
std::vector<TestCase> TestCasesFor(schema::Program::Reader program, const TestSettings& test,
                                   uint64_t seed);

}  // namespace kiln
