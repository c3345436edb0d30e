#pragma once

// Runs `kiln compile --check` and `--bench`, and prints their results.

#include <optional>
#include <string>
#include <vector>

#include "tools/cli/commands.h"

namespace kiln::cli {

// Checks and times the models one after another, so that none disturbs another's timing. It records
// each outcome in `report`, and prints it on standard error.
void AssessAll(const std::vector<client::Request>& requests, const CompileArguments& arguments,
               client::Report& report);

// Returns the ONNX Runtime that `--against` asks for, or nothing without that flag. Throws a
// UsageError if there is none.
std::optional<client::Peer> PeerOf(const CompileArguments& arguments);

// Returns the lines for standard error that say what could not be compared with ONNX Runtime.
std::string PeerWarnings(const client::ModelResult& model);

// Prints the table of `--against` unless it is to be quiet, and writes the report and the page.
void ShowReport(const client::Report& report, const Reporting& reporting);

// Returns a line that counts the checks by their outcome, or an empty string if no check was asked
// for.
std::string AssessmentSummary(const client::Report& report);

}  // namespace kiln::cli
