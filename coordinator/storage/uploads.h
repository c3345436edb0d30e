#pragma once

#include <functional>
#include <string>
#include <vector>

#include "coordinator/storage/downloads.h"
#include "coordinator/storage/quotas.h"

namespace kiln::coordinator {

// Takes what teams upload through the coordinator: chunks, jobs and lists of chunks. The bytes of
// chunks are hashed and written on other threads, to the bucket if there is one.
class Uploads {
 public:
  // Whose uploads these are.
  struct Source {
    std::string team;
    std::string holder;  // As in Holds.
    // Whether the holder's entries go as soon as it is refused, rather than when it is closed.
    bool releases_on_refusal = false;
  };

  Uploads(artifacts::Store& store, Background& background, BucketKeeper& bucket, Holds& holds,
          Quotas& quotas)
      : store_(store), background_(background), bucket_(bucket), holds_(holds), quotas_(quotas) {}

  // Answers with those of `digests` that the store lacks or has damaged, and holds the others. If
  // the client gave the `sizes` of the chunks, and the missing ones cannot fit, it is refused now.
  void AnswerMissing(Call& call, const Source& source, capnp::List<capnp::Data>::Reader digests,
                     capnp::List<uint32_t>::Reader sizes);
  void TakeChunks(Call& call, const Source& source, std::vector<capnp::Data::Reader> chunks);
  // Enters and holds chunks that are blobs or, with `objects`, those objects in the bucket.
  void Enter(const Source& source, const std::vector<protocol::Chunk>& chunks,
             const std::vector<artifacts::ObjectId>& objects);
  // Stores an entry of the cache that may be large.
  void TakeCached(Call& call, const Digest& key, capnp::Data::Reader bytes,
                  const artifacts::Provenance& provenance);

  // Goes on with `next` once there is room for `bytes` more.
  void WithRoom(Call& call, const Source& source, uint64_t bytes, Call::Handler next);
  // Goes on with `next` once all uploads so far are on disk or, with a ledger, once the bucket has
  // these. Until then the call waits, and is handled again from its start.
  void WhenDurable(Call& call, std::span<const Digest> keys, Call::Handler next);

  // Stores and holds a job or a list, under its own key unless another is given, and returns the
  // key. The caller must have made sure of room.
  Digest Add(const Source& source, std::string_view bytes, std::vector<Digest> references = {},
             const std::optional<Digest>& key = std::nullopt);
  // Holds a chunk, and returns its key. Throws an invalid-input error if the store lacks it.
  Digest HoldChunk(const Source& source, capnp::Data::Reader digest);
  // Throws an invalid-input error if the store lacks the upload.
  std::string Get(const Digest& key);

  // Syncs new blobs and removes discarded ones, in the background.
  void Tick();

 private:
  struct Survey;
  artifacts::Task FindMissing(Source source, capnp::List<capnp::Data>::Reader digests,
                              std::shared_ptr<Survey> survey);
  void WriteToBucket(Call& call, const Source& source, std::vector<capnp::Data::Reader> chunks);
  void WriteToBlobs(Call& call, const Source& source, std::vector<capnp::Data::Reader> chunks,
                    uint64_t bytes);
  Done Refusing(const Source& source, Done done);

  artifacts::Store& store_;
  Background& background_;
  BucketKeeper& bucket_;
  Holds& holds_;
  Quotas& quotas_;
  bool tidying_ = false;
};

// Returns the chunks of a request that is an `upload` or `uploads`.
template <typename Request>
std::vector<capnp::Data::Reader> ChunksOf(const Request& request) {
  return request.isUpload() ? std::vector{request.getUpload()} : ToVector(request.getUploads());
}

}  // namespace kiln::coordinator
