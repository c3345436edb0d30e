#include "client/build/aws.h"

#include <CLI/CLI.hpp>
#include <filesystem>
#include <map>

#include "protocol/schema/wire.h"

namespace kiln::client {
namespace {

using Profile = std::map<std::string, std::string>;

// Returns the first of these environment variables that is set and not empty, or else `otherwise`.
std::string Variable(std::initializer_list<const char*> names, const std::string& otherwise = "") {
  for (const char* name : names) {
    // NOLINTNEXTLINE(concurrency-mt-unsafe): nothing changes the environment.
    if (const char* value = std::getenv(name); value != nullptr && *value != '\0') return value;
  }
  return otherwise;
}

void ReadSection(const std::string& path, const std::string& section, Profile& profile) try {
  if (!std::filesystem::exists(path)) return;
  for (const CLI::ConfigItem& item : CLI::ConfigINI().from_file(path)) {
    const std::string parents = item.parents.empty() ? "default" : Join(item.parents, ".");
    if (parents == section && !item.inputs.empty()) profile[item.name] = item.inputs[0];
  }
} catch (const CLI::Error&) {
  // The parser's own message may quote a secret.
  throw InvalidInput(path, " cannot be read as an INI file");
}

}  // namespace

AwsSettings ReadAwsSettings() {
  const std::string name = Variable({"AWS_PROFILE"}, "default");
  const std::string folder = Variable({"HOME"}) + "/.aws/";
  Profile profile;
  ReadSection(Variable({"AWS_CONFIG_FILE"}, folder + "config"),
              name == "default" ? name : "profile " + name, profile);
  ReadSection(Variable({"AWS_SHARED_CREDENTIALS_FILE"}, folder + "credentials"), name, profile);
  Require(name == "default" || !profile.empty(), "AWS's files have no profile '", name, "'");
  profile.try_emplace("region", "us-east-1");
  AwsSettings settings{
      protocol::PlainName(Variable({"AWS_REGION", "AWS_DEFAULT_REGION"}, profile["region"]),
                          "a region"),
      Variable({"AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"}, profile["endpoint_url"]),
      Variable({"AWS_CA_BUNDLE"}, profile["ca_bundle"]),
      Variable({"AWS_ACCESS_KEY_ID"}),
      Variable({"AWS_SECRET_ACCESS_KEY"}),
      Variable({"AWS_SESSION_TOKEN"})};
  if (settings.access_key.empty() && settings.secret_key.empty()) {
    settings.access_key = profile["aws_access_key_id"];
    settings.secret_key = profile["aws_secret_access_key"];
    settings.token = profile["aws_session_token"];
  }
  Require(settings.access_key.empty() == settings.secret_key.empty(),
          "AWS's access key id and secret access key must both be given, or neither");
  return settings;
}

}  // namespace kiln::client
