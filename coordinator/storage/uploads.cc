#include "coordinator/storage/uploads.h"

#include "base/message.h"
#include "protocol/schema/keys.h"

namespace kiln::coordinator {

Digest Uploads::KeyOf(capnp::Data::Reader digest) const {
  return protocol::UploadKey(team, Digest::FromBytes(AsView(digest)));
}

void Uploads::WriteMissing(capnp::List<capnp::Data>::Reader digests,
                           const std::function<void(const Digest&)>& hold,
                           schema::FromCoordinator::Builder answer) const {
  Require(digests.size() <= protocol::kMaxChunksPerModel, "a model is past the limit of ",
          protocol::kMaxChunksPerModel, " chunks");
  std::vector<capnp::Data::Reader> missing;
  for (const capnp::Data::Reader digest : digests)
    store.Find(KeyOf(digest)) ? hold(KeyOf(digest)) : missing.push_back(digest);
  Fill(answer.initMissing(missing.size()), missing);
}

Digest Uploads::Add(std::string_view bytes, std::vector<Digest> references) const {
  const Digest key = protocol::UploadKey(team, DigestOf(bytes));
  if (!store.Get(key)) {
    quotas.MakeRoom(team, bytes.size());
    store.Put(key, bytes, {team, std::move(references)});
  }
  return key;
}

Digest Uploads::AddChunk(capnp::Data::Reader chunk) const {
  Require(chunk.size() <= protocol::kChunkBytes, "a chunk is past the limit of ",
          protocol::kChunkBytes, " bytes");
  return Add(AsView(chunk), {});
}

Digest Uploads::KeyOfChunk(capnp::Data::Reader digest) const {
  Require(store.Find(KeyOf(digest)).has_value(),
          "a chunk of its weights was not uploaded; the file may have changed meanwhile");
  return KeyOf(digest);
}

std::string Uploads::Get(const Digest& key) const {
  std::optional<std::string> bytes = store.Get(key);
  Require(bytes.has_value(), "the store does not have all its weights; submit or publish it again");
  return std::move(*bytes);
}

}  // namespace kiln::coordinator
