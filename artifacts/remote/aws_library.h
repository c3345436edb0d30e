#pragma once

#include "artifacts/remote/aws_credentials.h"
#include "artifacts/remote/aws_settings.h"

namespace kiln::artifacts {

// Gets credentials from the settings' source with aws-c-auth, and throws an error that names the
// source if it fails. It changes the environment, leaves threads running and frees nothing, so it
// is only for the process that aws_provider.h describes.
AwsCredentials AskAwsLibrary(const AwsSettings& settings);

}  // namespace kiln::artifacts
