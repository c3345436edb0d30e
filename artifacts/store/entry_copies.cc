#include "artifacts/store/entry_copies.h"

namespace kiln::artifacts {
namespace {

constexpr const char* kCopyFolder = "entries";

std::filesystem::path PathOfCopy(const Digest& key) {
  return std::filesystem::path(kCopyFolder) / key.Hex();
}

}  // namespace

void EntryCopies::Write(const Digest& key, const Entry& entry) const {
  if (!disk.Has(kCopyFolder)) disk.MakePrivateFolder(kCopyFolder);
  const std::string bytes = EncodeEntry(entry);
  disk.Write(PathOfCopy(key), std::string(DigestOf(bytes).view()) + bytes);
  blobs.SyncLater(PathOfCopy(key));
}

std::optional<Entry> EntryCopies::Read(const Digest& key) const {
  const std::string file = disk.Read(PathOfCopy(key)).value_or("");
  const std::string_view bytes = std::string_view(file).substr(std::min(file.size(), sizeof(key)));
  return file.starts_with(DigestOf(bytes).view()) ? DecodeEntry(bytes) : std::nullopt;
}

void EntryCopies::Remove(const Digest& key) const { disk.Remove(PathOfCopy(key)); }

std::vector<Digest> EntryCopies::Keys() const {
  std::vector<Digest> keys;
  for (const std::string& name : disk.List(kCopyFolder)) {
    if (const std::optional<Digest> key = Digest::FromText(name)) keys.push_back(*key);
  }
  return keys;
}

}  // namespace kiln::artifacts
