#pragma once

// Where a flag or a variable takes the file of a key, it takes the file's content too, because that
// is how CI systems hand out secrets. Such a value must never appear in a message.

#include <filesystem>
#include <string>
#include <string_view>

namespace kiln::protocol {

// Returns whether `given` is a path, and so may be shown. That is so if it exists, or if it has the
// form of a file's name and not that of a key or a piece of one.
bool IsKeyPath(const std::filesystem::path& given);

// Returns what messages call the key: its path, or else a phrase about the value of `flag`.
std::string NameOfKey(const std::filesystem::path& given, std::string_view flag);

// Returns the unwrapped text of the file that `given` names, or of `given` itself if it is no path.
// Throws an invalid-input error, which does not quote `given`, if the file cannot be read.
std::string ReadKeyText(const std::filesystem::path& given);

// Undoes what is done to a secret to fit it into a variable: quotes around it, base64, and
// backslash escapes in place of its line breaks.
std::string UnwrapKey(std::string_view text);

// Returns whether the text, once unwrapped, has the secret part of a farm's key or a signing key.
bool HoldsSecretKey(std::string_view text);

}  // namespace kiln::protocol
