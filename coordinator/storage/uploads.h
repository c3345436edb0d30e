#pragma once

#include <functional>
#include <string>
#include <vector>

#include "coordinator/storage/call.h"
#include "coordinator/storage/quotas.h"

namespace kiln::coordinator {

// Takes and serves what teams upload: chunks, jobs and lists of chunks. An upload's key is made
// from the team and the digest of its bytes, so no team can reach another's. The bytes of chunks
// are hashed, written and read on other threads.
class Uploads {
 public:
  // Whose uploads these are.
  struct Source {
    std::string team;
    std::string holder;  // As in Holds.
    // Whether the holder's entries go as soon as it is refused, rather than when it is closed.
    bool releases_on_refusal = false;
  };

  Uploads(artifacts::Store& store, Background& background, Holds& holds, Quotas& quotas)
      : store_(store), background_(background), holds_(holds), quotas_(quotas) {}

  // Answers with those of `digests` that the store lacks or has damaged, and holds the others. If
  // the client gave the `sizes` of the chunks, and the missing ones cannot fit, it is refused now.
  void AnswerMissing(Call& call, const Source& source, capnp::List<capnp::Data>::Reader digests,
                     capnp::List<uint32_t>::Reader sizes);
  void TakeChunks(Call& call, const Source& source, std::vector<capnp::Data::Reader> chunks);
  // These answer with the team's uploads that have these digests, as `chunk` and as `chunks`.
  void Serve(Call& call, const std::string& team, capnp::Data::Reader digest);
  void Serve(Call& call, const std::string& team, capnp::List<capnp::Data>::Reader digests);
  // These two store and serve an entry of the cache that may be large. The answer is an empty chunk
  // if there is none.
  void TakeCached(Call& call, const Digest& key, capnp::Data::Reader bytes,
                  const artifacts::Provenance& provenance);
  void ServeCached(Call& call, const Digest& key);

  // Goes on with `next` once there is room for `bytes` more.
  void WithRoom(Call& call, const Source& source, uint64_t bytes, Call::Handler next);
  // Goes on with `next` once all uploads so far are on disk.
  void WhenSynced(Call& call, Call::Handler next);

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
  artifacts::Entry EntryOf(const std::string& team, capnp::Data::Reader digest);
  void ServeEntries(Call& call, const std::vector<artifacts::Entry>& entries, bool as_list,
                    Call::Handler if_lost);
  Done Refusing(const Source& source, Done done);
  void Enter(const Source& source, const std::vector<protocol::Chunk>& chunks);

  artifacts::Store& store_;
  Background& background_;
  Holds& holds_;
  Quotas& quotas_;
  bool tidying_ = false;
};

// Returns the chunks of a request that is an `upload` or `uploads`.
template <typename Request>
std::vector<capnp::Data::Reader> ChunksOf(const Request& request) {
  return request.isUpload() ? std::vector{request.getUpload()} : ToVector(request.getUploads());
}

// Returns the key of a team's upload, whether or not the store has it.
Digest KeyOfUpload(const std::string& team, capnp::Data::Reader digest);

}  // namespace kiln::coordinator
