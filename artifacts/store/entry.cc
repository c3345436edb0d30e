#include "artifacts/store/entry.h"

#include <ranges>

#include "base/message.h"
#include "protocol/schema/store.capnp.h"

namespace kiln::artifacts {
namespace {

constexpr uint64_t kSmallestBlobBytes = uint64_t{256} << 10;
// The migration of a store of version 1 moves all content of this size to the blob store.
constexpr uint64_t kSmallestMigratedBlobBytes = uint64_t{32} << 10;

}  // namespace

bool Entry::may_be_blob() const {
  return provenance.is_upload() || size >= kSmallestMigratedBlobBytes;
}

bool Entry::belongs_in_blob() const { return provenance.is_upload() || size >= kSmallestBlobBytes; }

std::string EncodeEntry(const Entry& entry) {
  Draft<schema::StoreEntry> out;
  const auto& [owner, references, suppliers, sharing, cost] = entry.provenance;
  out->setSharing(sharing);
  out->setCost(cost.count());
  out->setDigest(AsData(entry.digest.view()));
  out->setOwner(owner);
  Fill(out->initReferences(references.size()),
       references | std::views::transform(&Digest::view) | std::views::transform(AsData));
  Fill(out->initSuppliers(suppliers.size()), suppliers);
  out->setSize(entry.size);
  out->setUsed(entry.used.count());
  out->setHasCopy(entry.has_copy);
  out->setObjectEpoch(entry.object.epoch);
  out->setObjectSerial(entry.object.serial);
  out->setOnlyInBucket(entry.only_in_bucket);
  return out.Bytes();
}

std::optional<Entry> DecodeEntry(std::string_view bytes) try {
  const Parsed<schema::StoreEntry> in(bytes);
  Entry entry{Digest::FromBytes(AsView(in->getDigest())),
              in->getSize(),
              std::chrono::seconds(in->getUsed()),
              {AsString(in->getOwner()), {}, {}, in->getSharing(), WallTime(in->getCost())},
              in->getHasCopy(),
              {in->getObjectEpoch(), in->getObjectSerial()},
              in->getOnlyInBucket()};
  for (const auto key : in->getReferences())
    entry.provenance.references.push_back(Digest::FromBytes(AsView(key)));
  for (const auto name : in->getSuppliers()) entry.provenance.suppliers.push_back(AsString(name));
  return entry;
} catch (const kj::Exception&) {
  return std::nullopt;
} catch (const Error&) {
  return std::nullopt;
}

}  // namespace kiln::artifacts
