#include "tools/cli/key_arguments.h"

#include <functional>
#include <map>

#include "base/error.h"
#include "client/rpc/key_file.h"
#include "protocol/signing/key_source.h"
#include "protocol/signing/signing.h"
#include "tools/cli/commands.h"

namespace kiln::cli {

void CheckKeysInArguments(const std::vector<std::string>& arguments) {
  const auto read_public = [](const std::string& key) { protocol::TrustedKeys().Read(key); };
  const std::map<std::string, std::function<void(const std::string&)>> readers = {
      {"--key", client::ReadKeyFile},
      {"--signing-key", protocol::SigningKey::Read},
      {"--trust", read_public},
      {"--remote-trust", read_public}};
  for (size_t i = 1; i < arguments.size(); ++i) {
    const size_t equals =
        arguments[i].starts_with("--") ? arguments[i].find('=') : std::string::npos;
    const auto reader = readers.find(arguments[i].substr(0, equals));
    if (reader != readers.end() && equals == std::string::npos && i + 1 < arguments.size()) ++i;
    const std::string value = arguments[i].substr(equals == std::string::npos ? 0 : equals + 1);
    if (reader == readers.end()) {
      if (protocol::HoldsSecretKey(arguments[i]) || protocol::HoldsSecretKey(value))
        throw UsageError(
            Cat("argument ", i, " holds a secret key, which only --key and --signing-key take"));
    } else if (!protocol::IsKeyPath(value)) {
      if (const std::optional<Error> error = RefusalOf([&] { reader->second(value); }))
        throw UsageError(Cat(error->what(), "; in a shell, a key's content needs quotes"));
    }
  }
}

}  // namespace kiln::cli
