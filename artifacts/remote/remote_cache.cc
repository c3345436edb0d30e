#include "artifacts/remote/remote_cache.h"

#include <google/protobuf/unknown_field_set.h>

#include "base/message.h"

namespace kiln::artifacts {
namespace {

using Fields = google::protobuf::UnknownFieldSet;
using Field = google::protobuf::UnknownField;

constexpr size_t kMaxActionResultBytes = size_t{64} << 10;

// The field numbers of build.bazel.remote.execution.v2.
constexpr int kOutputFiles = 2;  // In ActionResult.
constexpr int kPath = 1;         // In OutputFile.
constexpr int kDigest = 2;
constexpr int kHash = 1;  // In Digest.
constexpr int kSizeBytes = 2;

std::string Serialised(const Fields& fields) {
  std::string bytes;
  if (!fields.SerializeToString(&bytes)) throw Internal("an ActionResult cannot be written");
  return bytes;
}

// Clang and GCC mangle the overload for a temporary string differently, so it must not be chosen.
void AddBytes(Fields& fields, int number, std::string_view bytes) {
  fields.AddLengthDelimited(number, bytes);
}

std::string ActionResultFor(const Digest& blob, size_t size) {
  Fields digest;
  AddBytes(digest, kHash, blob.Hex());
  digest.AddVarint(kSizeBytes, size);
  Fields file;
  AddBytes(file, kPath, "entry");
  AddBytes(file, kDigest, Serialised(digest));
  Fields result;
  AddBytes(result, kOutputFiles, Serialised(file));
  return Serialised(result);
}

// Returns the first length-delimited field with this number. Other fields are ignored, because a
// server may add its own.
std::string FieldOf(const std::string& message, int number) {
  Fields fields;
  const bool parsed = fields.ParseFromString(message);
  for (int i = 0; parsed && i < fields.field_count(); ++i) {
    const Field& field = fields.field(i);
    if (field.number() == number && field.type() == Field::TYPE_LENGTH_DELIMITED)
      return std::string(field.length_delimited());
  }
  throw InvalidInput("its ActionResult is malformed");
}

}  // namespace

RemoteCache::RemoteCache(const RemoteCache& other, std::stop_token stop)
    : server_(other.server_),
      timeout_(other.timeout_),
      client_(server_, timeout_, std::move(stop)),
      trusted_(other.trusted_),
      signer_(other.signer_) {}

RemoteCache::RemoteCache(schema::RemoteCache::Reader settings, std::chrono::milliseconds timeout)
    : server_(std::make_shared<RemoteServer>(settings)),
      timeout_(timeout),
      client_(server_, timeout_, {}) {
  for (const auto key : settings.getTrusted()) trusted_.keys.emplace(AsView(key));
  if (settings.getSigningKey().size() > 0)
    trusted_.keys.insert(
        signer_.emplace(protocol::SigningKey::FromSeed(AsView(settings.getSigningKey())))
            .PublicKey());
  Require(!trusted_.keys.empty(), "a remote cache needs a trusted key");
}

std::optional<SharedEntry> RemoteCache::Get(const Digest& key) {
  const std::optional<std::string> result = client_.Get("ac/" + key.Hex(), kMaxActionResultBytes);
  if (!result) return std::nullopt;
  const std::optional<Digest> blob =
      Digest::FromText(FieldOf(FieldOf(FieldOf(*result, kOutputFiles), kDigest), kHash));
  if (!blob) throw InvalidInput("its ActionResult is malformed");
  const std::optional<std::string> signed_entry = GetBlob(*blob, protocol::kMaxMessageBytes);
  if (!signed_entry) return std::nullopt;
  SharedEntry entry = SharedEntry::FromSigned(*signed_entry, trusted_);
  Require(entry.key == key, "it was signed for another key");
  return entry;
}

// The blob goes first, because a server may refuse an ActionResult whose files it lacks.
void RemoteCache::Put(const SharedEntry& entry) {
  Require(signer_.has_value(), "writing to a remote cache needs a signing key");
  const std::string signed_entry = entry.Signed(signer_);
  client_.Put("ac/" + entry.key.Hex(), ActionResultFor(PutBlob(signed_entry), signed_entry.size()));
}

std::optional<std::string> RemoteCache::GetBlob(const Digest& digest, size_t size) {
  std::optional<std::string> bytes = client_.Get("cas/" + digest.Hex(), size);
  Require(!bytes || DigestOf(*bytes) == digest, "it does not match its digest");
  return bytes;
}

bool RemoteCache::HasBlob(const Digest& digest) { return client_.Has("cas/" + digest.Hex()); }

Digest RemoteCache::PutBlob(std::string_view bytes) {
  const Digest digest = DigestOf(bytes);
  client_.Put("cas/" + digest.Hex(), bytes);
  return digest;
}

}  // namespace kiln::artifacts
