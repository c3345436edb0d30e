#include "protocol/signing/key_source.h"

#include <kj/encoding.h>

#include <algorithm>

#include "base/error.h"
#include "base/mapped_file.h"

namespace kiln::protocol {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxKeyTextBytes = size_t{1} << 20;
// A value of this length gives away too little of a key to matter.
constexpr size_t kHarmlessLength = 16;
constexpr std::string_view kBlanks = " \t\r\n";
// These are common in TOML, Z85 or padded base64, and rare in the names of files.
constexpr std::string_view kSignsOfContent = "\t\r\n\"'\\#=<>{}*?^&!";

bool IsOnDisk(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

// Returns whether the path starts in a folder that exists, other than the root.
bool StartsInFolder(const fs::path& path) {
  const fs::path folders = path.parent_path().relative_path();
  return !folders.empty() && IsOnDisk(path.root_path() / *folders.begin());
}

bool HasPlainExtension(const fs::path& path) {
  const std::string extension = path.extension();
  return extension.size() > 1 && std::all_of(extension.begin() + 1, extension.end(),
                                             [](char c) { return c >= 'a' && c <= 'z'; });
}

std::string_view WithoutBlanks(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(kBlanks), text.size()));
  return text.substr(0, text.find_last_not_of(kBlanks) + 1);
}

std::string Unescaped(std::string_view text) {
  std::string plain;
  for (size_t i = 0; i < text.size(); ++i) {
    const bool escape = text[i] == '\\' && i + 1 < text.size();
    const char c = text[escape ? ++i : i];
    plain += escape && c == 'n' ? '\n' : escape && c == 'r' ? '\r' : c;
  }
  return plain;
}

}  // namespace

bool IsKeyPath(const fs::path& given) {
  if (IsOnDisk(given)) return true;
  const std::string& text = given.native();
  if (text.find_first_of(kSignsOfContent) != std::string::npos ||
      text.find("-----") != std::string::npos || HoldsSecretKey(text))
    return false;
  return text.size() <= kHarmlessLength || HasPlainExtension(given) || StartsInFolder(given);
}

std::string NameOfKey(const fs::path& given, std::string_view flag) {
  if (IsKeyPath(given)) return given;
  return Cat("the value of ", flag, " names no file, so it is read as a key and not shown");
}

std::string ReadKeyText(const fs::path& given) {
  return IsKeyPath(given) ? UnwrapKey(MappedFile(given).bytes()) : UnwrapKey(given.native());
}

std::string UnwrapKey(std::string_view text) {
  Require(text.size() <= kMaxKeyTextBytes, "it is too large for a file of keys");
  std::string_view inner = WithoutBlanks(text);
  if (inner.size() > 1 && inner.front() == inner.back() && (inner[0] == '"' || inner[0] == '\''))
    text = inner = WithoutBlanks(inner.substr(1, inner.size() - 2));
  const std::string lines =
      inner.find('\n') == std::string_view::npos ? Unescaped(inner) : std::string(text);
  const auto decoded = kj::decodeBase64(kj::arrayPtr(lines.data(), lines.size()));
  return decoded.hadErrors ? lines : std::string(decoded.begin(), decoded.end());
}

bool HoldsSecretKey(std::string_view text) {
  const std::string plain = UnwrapKey(text);
  return plain.find("PRIVATE KEY-----") != std::string::npos ||
         plain.find("secret_key = ") != std::string::npos;
}

}  // namespace kiln::protocol
