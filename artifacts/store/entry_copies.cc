#include "artifacts/store/entry_copies.h"

#include "artifacts/store/sealed_file.h"

namespace kiln::artifacts {
namespace {

constexpr const char* kCopyFolder = "entries";

std::filesystem::path PathOfCopy(const Digest& key) {
  return std::filesystem::path(kCopyFolder) / key.Hex();
}

}  // namespace

void EntryCopies::Write(const Digest& key, const Entry& entry) const {
  if (!disk.Has(kCopyFolder)) disk.MakePrivateFolder(kCopyFolder);
  disk.Write(PathOfCopy(key), Sealed(EncodeEntry(entry)));
  blobs.SyncLater(PathOfCopy(key));
}

std::optional<Entry> EntryCopies::Read(const Digest& key) const {
  const std::optional<std::string> bytes = ReadSealed(disk, PathOfCopy(key));
  return bytes ? DecodeEntry(*bytes) : std::nullopt;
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
