#pragma once

// AWS's library is asked for credentials in a process of its own. It has threads of its own, reads
// the environment and runs the user's credential_process, and a request to it cannot be cancelled.

#include <stop_token>

#include "artifacts/remote/aws_credentials.h"

namespace kiln::artifacts {

// This program must call RunAwsProviderProcess when this is its first argument.
inline constexpr const char* kAwsProviderSubcommand = "aws-provider-process";

// Returns the credentials that this process's environment gives, which are empty if it has no
// source. If the source fails or takes too long, or if there is a stop request, they have an error.
AwsCredentials FetchAwsCredentials(const std::stop_token& stop = {});

// The other side of FetchAwsCredentials. It writes a schema::RemoteCache that has only credentials
// to standard output, and exits.
[[noreturn]] void RunAwsProviderProcess();

}  // namespace kiln::artifacts
