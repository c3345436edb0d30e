#include "artifacts/remote/aws_settings.h"

#include <aws/common/string.h>
#include <aws/sdkutils/aws_profile.h>
#include <strings.h>
#include <unistd.h>

#include <filesystem>
#include <memory>
#include <set>

#include "base/error.h"
#include "protocol/schema/wire.h"

namespace kiln::artifacts {
namespace {

using AwsString = std::unique_ptr<aws_string, decltype(&aws_string_destroy)>;
using Profiles = std::unique_ptr<aws_profile_collection, decltype(&aws_profile_collection_release)>;

AwsString AwsStringOf(const std::string& text) {
  return {aws_string_new_from_c_str(aws_default_allocator(), text.c_str()), aws_string_destroy};
}

// Returns the first of these environment variables that is set and not empty, or else `otherwise`.
std::string Variable(std::initializer_list<const char*> names, const std::string& otherwise = "") {
  for (const char* name : names) {
    // NOLINTNEXTLINE(concurrency-mt-unsafe): no process with threads changes its environment.
    if (const char* value = std::getenv(name); value != nullptr && *value != '\0') return value;
  }
  return otherwise;
}

// Returns null if there is no such file.
Profiles ReadProfiles(decltype(&aws_get_config_file_path) find, aws_profile_source_type kind) {
  const AwsString path(find(aws_default_allocator(), nullptr), aws_string_destroy);
  Profiles profiles(nullptr, aws_profile_collection_release);
  if (!path || access(aws_string_c_str(path.get()), F_OK) != 0) return profiles;
  profiles.reset(aws_profile_collection_new_from_file(aws_default_allocator(), path.get(), kind));
  Require(profiles != nullptr, aws_string_c_str(path.get()),
          " cannot be read as a file of AWS's profiles");
  return profiles;
}

// The profile of one name, merged from both files. A property that it lacks is empty.
class Profile {
 public:
  explicit Profile(const std::string& name)
      : all_(aws_profile_collection_new_from_merge(
                 aws_default_allocator(),
                 ReadProfiles(aws_get_config_file_path, AWS_PST_CONFIG).get(),
                 ReadProfiles(aws_get_credentials_file_path, AWS_PST_CREDENTIALS).get()),
             aws_profile_collection_release),
        own_(aws_profile_collection_get_profile(all_.get(), AwsStringOf(name).get())) {
    Require(own_ != nullptr || name == "default", "AWS's files have no profile '", name, "'");
  }

  std::string Get(const std::string& name) const {
    const aws_profile_property* property = PropertyOf(own_, name);
    return property == nullptr ? "" : aws_string_c_str(aws_profile_property_get_value(property));
  }

  bool Has(const std::string& name) const { return !Get(name).empty(); }

  // The profile's `services` section has priority over its own endpoint_url.
  std::string EndpointOf(const std::string& service) const {
    const aws_profile_property* property =
        PropertyOf(aws_profile_collection_get_section(all_.get(), AWS_PROFILE_SECTION_TYPE_SERVICES,
                                                      AwsStringOf(Get("services")).get()),
                   service);
    const aws_string* url = property == nullptr ? nullptr
                                                : aws_profile_property_get_sub_property(
                                                      property, AwsStringOf("endpoint_url").get());
    return url == nullptr ? Get("endpoint_url") : aws_string_c_str(url);
  }

 private:
  static const aws_profile_property* PropertyOf(const aws_profile* section,
                                                const std::string& name) {
    return section == nullptr ? nullptr
                              : aws_profile_get_property(section, AwsStringOf(name).get());
  }

  Profiles all_;
  const aws_profile* own_;
};

// Returns whether there is a pair of keys.
bool HasKeys(const std::string& access_key, const std::string& secret_key) {
  Require(access_key.empty() == secret_key.empty(),
          "AWS's access key id and secret access key must both be given, or neither");
  return !access_key.empty();
}

// The library's default chain goes on to the next source when one fails. A role that is refused
// would then turn into the instance's identity or into anonymous access, without a word. So the
// first source that is configured is the only one.
AwsSource SourceOf(const Profile& profile) {
  if (HasKeys(Variable({"AWS_ACCESS_KEY_ID"}), Variable({"AWS_SECRET_ACCESS_KEY"})))
    return AwsSource::kVariables;
  if (profile.Has("role_arn")) return AwsSource::kProfileRole;
  if (HasKeys(profile.Get("aws_access_key_id"), profile.Get("aws_secret_access_key")) ||
      profile.Has("credential_process"))
    return AwsSource::kProfile;
  if (profile.Has("sso_account_id")) return AwsSource::kSingleSignOn;
  if (!Variable({"AWS_WEB_IDENTITY_TOKEN_FILE"}).empty()) return AwsSource::kWebIdentity;
  if (!Variable({"AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "AWS_CONTAINER_CREDENTIALS_FULL_URI"})
           .empty())
    return AwsSource::kContainer;
  return strcasecmp(Variable({"AWS_EC2_METADATA_DISABLED"}, "false").c_str(), "false") == 0
             ? AwsSource::kInstance
             : AwsSource::kNone;
}

}  // namespace

AwsSettings ReadAwsSettings() {
  const std::string name = Variable({"AWS_PROFILE"}, "default");
  const Profile profile(name);
  const std::string region = profile.Has("region") ? profile.Get("region") : "us-east-1";
  return {name,
          protocol::PlainName(Variable({"AWS_REGION", "AWS_DEFAULT_REGION"}, region), "a region"),
          Variable({"AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"}, profile.EndpointOf("s3")),
          Variable({"AWS_ENDPOINT_URL_STS", "AWS_ENDPOINT_URL"}, profile.EndpointOf("sts")),
          Variable({"AWS_CA_BUNDLE"}, profile.Get("ca_bundle")),
          SourceOf(profile)};
}

Digest AwsEnvironment() {
  std::set<std::string> variables;
  for (char** each = environ; *each != nullptr; ++each) {
    const std::string variable = *each;
    if (!variable.starts_with("AWS_") && !variable.starts_with("HOME=")) continue;
    // A relative path names another file in another folder.
    const size_t file = variable.find("_FILE=");
    const bool relative = file != std::string::npos && variable.find("_FILE=/") != file;
    variables.insert(relative ? Cat(variable, " in ", std::filesystem::current_path()) : variable);
  }
  return DigestOf(Cat(geteuid(), "\n", Join(variables, "\n")));
}

}  // namespace kiln::artifacts
