#include "client/rpc/key_file.h"

#include <fcntl.h>
#include <kj/io.h>
#include <toml++/toml.h>
#include <unistd.h>

#include "base/error.h"
#include "base/mapped_file.h"

namespace kiln::client {
namespace {

constexpr int64_t kKeyFileVersion = 1;
constexpr size_t kMaxKeyFileBytes = size_t{64} << 10;

std::string KeyIn(const toml::table& table, std::string_view name) {
  std::string key = table[name].value_or<std::string>("");
  Require(protocol::IsCurveKey(key), "'", name, "' is missing or malformed");
  return key;
}

}  // namespace

KeyFile ReadKeyFile(const std::filesystem::path& path) try {
  const MappedFile file(path);
  Require(file.bytes().size() <= kMaxKeyFileBytes, "it is too large for a key file");
  const toml::table table = toml::parse(file.bytes());
  Require(table["version"].value<int64_t>() == kKeyFileVersion, "it is no key file of version ",
          kKeyFileVersion);
  return {KeyIn(table, "farm_key"), {KeyIn(table, "public_key"), KeyIn(table, "secret_key")}};
} catch (const toml::parse_error& error) {
  // The parser's own message may quote the secret.
  throw InvalidInput(path.string(), ": line ", error.source().begin.line,
                     ": a key file is TOML in UTF-8, and this is not");
} catch (const Error& error) {
  throw error.In(path.string());
}

void WriteKeyFile(const std::filesystem::path& path, const KeyFile& key,
                  const std::string& remark) {
  const toml::table table{{"version", kKeyFileVersion},
                          {"farm_key", key.farm_key},
                          {"public_key", key.own.public_key},
                          {"secret_key", key.own.secret_key}};
  WriteSecret(path, Cat("# ", remark, "\n", table, "\n"));
}

void WriteSecret(const std::filesystem::path& path, const std::string& text) {
  const kj::AutoCloseFd file(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (file.get() < 0 || write(file.get(), text.data(), text.size()) != std::ssize(text) ||
      fsync(file.get()) != 0) {
    const std::string cause = ErrnoText();
    if (file.get() >= 0) unlink(path.c_str());
    throw InvalidInput("cannot write ", path.string(), ": ", cause);
  }
}

}  // namespace kiln::client
