#pragma once

#include <chrono>
#include <map>
#include <string>
#include <unordered_map>

#include "coordinator/storage/uploads.h"

namespace kiln::coordinator {

// The uploads that clients send straight to the bucket. A client offers chunks and gets a link for
// each, which takes only bytes of the offered size and checksum. When it confirms, the coordinator
// looks for the objects, and enters them as the team's.
//
// The answers depend on nothing that another team stores, so they tell nothing of that.
class Offers {
 public:
  Offers(artifacts::Store& store, Background& background, BucketKeeper& bucket, Quotas& quotas,
         Uploads& uploads, Downloads& downloads)
      : store_(store),
        background_(background),
        bucket_(bucket),
        quotas_(quotas),
        uploads_(uploads),
        downloads_(downloads) {}

  // Handles an `offer` or a `confirm`.
  void Handle(Call& call, const Uploads::Source& source, schema::BucketRequest::Reader request,
              Call::Answer answer);
  // Drops the offers that were never confirmed, with their objects.
  void Tick(std::chrono::milliseconds now);

 private:
  struct Offered {
    protocol::Chunk chunk;
    artifacts::ObjectId object;
    std::chrono::milliseconds time;
  };
  using ByKey = std::unordered_map<Digest, Offered, DigestHash>;
  using ChunkList = capnp::List<schema::BucketRequest::Chunk>::Reader;

  void Offer(Call& call, const Uploads::Source& source, ChunkList chunks, Call::Answer answer);
  void Link(Call& call, const std::string& team, ChunkList chunks, artifacts::Checksum checksum);
  void Confirm(Call& call, const Uploads::Source& source, DigestList digests);
  void Enter(const Uploads::Source& source, DigestList digests,
             const std::vector<artifacts::ObjectName>& found, Call::Answer answer);

  artifacts::Store& store_;
  Background& background_;
  BucketKeeper& bucket_;
  Quotas& quotas_;
  Uploads& uploads_;
  Downloads& downloads_;
  std::map<std::string, ByKey> offered_;  // By team.
  std::chrono::milliseconds now_{};
  std::chrono::milliseconds swept_{};
};

}  // namespace kiln::coordinator
