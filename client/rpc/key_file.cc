#include "client/rpc/key_file.h"

#include <fcntl.h>
#include <kj/io.h>
#include <toml++/toml.h>
#include <unistd.h>

#include "base/error.h"
#include "protocol/signing/key_source.h"

namespace kiln::client {
namespace {

constexpr int64_t kKeyFileVersion = 1;
constexpr size_t kMaxKeyFileBytes = size_t{64} << 10;
constexpr std::string_view kKeyFlag = "--key or $KILN_KEY";

std::string KeyIn(const toml::table& table, std::string_view name) {
  std::string key = table[name].value_or<std::string>("");
  Require(protocol::IsCurveKey(key), "'", name, "' is missing or malformed");
  return key;
}

// Starts a line at each field, in a key file whose lines were joined. No key has a space in it, so
// none can be taken for the name of a field.
std::string WithFieldLines(std::string text) {
  if (text.find('\n') < text.find_last_not_of("\r\n")) return text;
  for (const char* field : {"version =", "farm_key =", "public_key =", "secret_key ="}) {
    if (const size_t start = text.rfind(field); start != std::string::npos)
      text.insert(start, "\n");
  }
  std::erase(text, '\r');
  return text;
}

}  // namespace

KeyFile ReadKeyFile(const std::filesystem::path& path) try {
  const std::string text = protocol::ReadKeyText(path);
  Require(text.size() <= kMaxKeyFileBytes, "it is too large for a key file");
  const toml::table table = toml::parse(WithFieldLines(text));
  Require(table.contains("version"), "it has no 'version', so it is cut short or is no key file");
  Require(table["version"].value<int64_t>() == kKeyFileVersion, "it is no key file of version ",
          kKeyFileVersion);
  return {KeyIn(table, "farm_key"), {KeyIn(table, "public_key"), KeyIn(table, "secret_key")}};
} catch (const toml::parse_error& error) {
  // The parser's own message may quote the secret.
  throw InvalidInput(protocol::NameOfKey(path, kKeyFlag), ": line ", error.source().begin.line,
                     ": a key file is TOML in UTF-8, and this is cut short or is something else");
} catch (const Error& error) {
  throw error.In(protocol::NameOfKey(path, kKeyFlag));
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
