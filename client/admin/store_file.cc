#include "client/admin/store_file.h"

#include <algorithm>
#include <utility>

#include "artifacts/remote/shared_entry.h"
#include "base/atomic_file.h"
#include "base/mapped_file.h"

namespace kiln::client {
namespace {

using artifacts::SharedEntry;

constexpr std::string_view kMagic = "\x89KCACHE\n";
constexpr uint64_t kVersion = 1;
constexpr size_t kBatchBytes = size_t{8} << 20;

std::string BytesOfNumber(uint64_t number) {
  return {reinterpret_cast<const char*>(&number), sizeof(number)};
}

std::string_view Take(std::string_view& rest, uint64_t size) {
  Require(size <= rest.size(), "it is cut short");
  return std::exchange(rest, rest.substr(size)).substr(0, size);
}

uint64_t TakeNumber(std::string_view& rest) {
  uint64_t number = 0;
  std::ranges::copy(Take(rest, sizeof(number)), reinterpret_cast<char*>(&number));
  return number;
}

std::vector<std::string_view> SignedEntriesOf(std::string_view file) {
  Require(file.starts_with(kMagic), "it is no file of kiln store export");
  std::string_view rest = file.substr(kMagic.size());
  const uint64_t version = TakeNumber(rest);
  Require(version == kVersion, "it has format version ", version, ", and this Kiln reads version ",
          kVersion);
  std::vector<std::string_view> entries;
  for (uint64_t size = 0; (size = TakeNumber(rest)) > 0;) entries.push_back(Take(rest, size));
  Require(rest == DigestOf(file.substr(0, file.size() - rest.size())).view(), "it is damaged");
  return entries;
}

uint64_t Send(const std::vector<SharedEntry>& batch, Farm& farm) {
  return farm
      .Ask(AsAdmin([&](schema::AdminRequest::Builder request) {
        auto list = request.initImport(batch.size());
        for (uint32_t i = 0; i < list.size(); ++i) batch[i].Write(list[i]);
      }))
      ->getImported();
}

}  // namespace

uint64_t ExportStore(Farm& farm, const std::filesystem::path& path,
                     const std::optional<protocol::SigningKey>& signer, bool references) {
  AtomicFile file(path);
  Hasher hasher;
  const auto append = [&](std::string_view bytes) {
    hasher.Add(bytes);
    file.Append(bytes);
  };
  append(Cat(kMagic, BytesOfNumber(kVersion)));
  uint64_t count = 0;
  std::string next;
  do {
    const Farm::Answer answer = farm.Ask(AsAdmin([&](schema::AdminRequest::Builder request) {
      request.initExport().setFrom(AsData(next));
      request.getExport().setReferences(references);
    }));
    for (const auto entry : answer->getExported().getEntries()) {
      const std::string signed_entry = SharedEntry::From(entry).Signed(signer);
      append(BytesOfNumber(signed_entry.size()) + signed_entry);
      ++count;
    }
    next = AsView(answer->getExported().getNext());
  } while (!next.empty());
  append(BytesOfNumber(0));
  file.Append(hasher.Finish().view());
  file.Commit();
  return count;
}

Imported ImportStore(Farm& farm, const std::filesystem::path& path,
                     const protocol::TrustedKeys& trusted) try {
  const MappedFile file(path);
  const std::vector<std::string_view> entries = file.Read(SignedEntriesOf);
  const auto read = [&](std::string_view signed_entry) {
    return file.Read([&](auto) { return SharedEntry::FromSigned(signed_entry, trusted); });
  };
  for (const std::string_view signed_entry : entries) {
    farm.CheckIn();
    read(signed_entry);
  }
  Imported imported{entries.size()};
  for (size_t next = 0; next < entries.size();) {
    std::vector<SharedEntry> batch;
    // The signatures are checked again, because a mapped file can change.
    for (size_t bytes = 0;
         next < entries.size() && (batch.empty() || bytes + entries[next].size() <= kBatchBytes);
         bytes += entries[next++].size())
      batch.push_back(read(entries[next]));
    imported.added += Send(batch, farm);
  }
  return imported;
} catch (const Error& error) {
  throw error.In(path.string());
}

}  // namespace kiln::client
