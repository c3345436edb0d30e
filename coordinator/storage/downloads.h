#pragma once

#include <string>
#include <vector>

#include "coordinator/storage/bucket_keeper.h"
#include "coordinator/storage/call.h"

namespace kiln::coordinator {

using DigestList = capnp::List<capnp::Data>::Reader;

// Serves what teams have uploaded, as bytes or as links to the bucket. An upload's key is made from
// the team and the digest of its bytes, so no team can reach another's. The bytes are read on other
// threads.
class Downloads {
 public:
  Downloads(artifacts::Store& store, Background& background, BucketKeeper& bucket)
      : store_(store), background_(background), bucket_(bucket) {}

  // These answer with the team's uploads that have these digests, as `chunk`, `chunks` and `links`.
  void Serve(Call& call, const std::string& team, capnp::Data::Reader digest);
  void Serve(Call& call, const std::string& team, DigestList digests);
  void Locate(Call& call, const std::string& team, DigestList digests);
  // Answers with an entry of the cache that may be large, or with an empty chunk if there is none.
  void ServeCached(Call& call, const Digest& key);

  // Answers with `count` links, which `make` makes on another thread.
  void AnswerWithLinks(Call& call, size_t count, std::function<artifacts::Link(size_t)> make);

 private:
  artifacts::KeyedEntry EntryOf(const std::string& team, capnp::Data::Reader digest);
  void ServeEntries(Call& call, const std::vector<artifacts::KeyedEntry>& entries, bool as_list,
                    Call::Handler if_lost);

  artifacts::Store& store_;
  Background& background_;
  BucketKeeper& bucket_;
};

// Returns the key of a team's upload, whether or not the store has it.
Digest KeyOfUpload(const std::string& team, capnp::Data::Reader digest);

// Returns the error for an upload that the store lacks.
Error LostUpload();

// These throw an invalid-input error if the chunks are too many for one message, or for one request
// about the bucket.
void RequireOneMessage(size_t chunks, uint64_t bytes);
void RequireOneBucketRequest(size_t chunks);

}  // namespace kiln::coordinator
