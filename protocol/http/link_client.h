#pragma once

#include <chrono>
#include <functional>
#include <span>
#include <string>

#include "base/message.h"
#include "base/pool.h"
#include "protocol/http/http_connection.h"
#include "protocol/schema/chunks.h"
#include "protocol/schema/farm.capnp.h"

namespace kiln::protocol {

// Writes the chunks' digests into a list of their number.
void WriteDigests(std::span<const Chunk> chunks, capnp::List<capnp::Data>::Builder list);

// Moves chunks straight to and from a farm's bucket, by the presigned links that its coordinator
// gives. It needs no credentials. Once the bucket has failed, it is left alone for a while, and the
// chunks travel through the coordinator. It belongs to one thread.
class LinkClient {
 public:
  // An answer of the coordinator that has `links`.
  using Links = Parsed<schema::FromCoordinator>;

  // `check_in` is called often, and may throw to interrupt. `warn` hears why the bucket failed, the
  // first time that it does.
  LinkClient(std::function<void()> check_in, std::function<void(const std::string&)> warn);

  bool is_usable() const { return std::chrono::steady_clock::now() >= unusable_until_; }
  // Notes that the bucket has failed.
  void GiveUp(const std::string& cause);

  // Whether the coordinator has said that the bucket enforces only MD5.
  bool needs_md5() const { return needs_md5_; }
  void NoteNeedsMd5() { needs_md5_ = true; }

  // Returns the first of the chunks, as many as should be asked about at once.
  static std::span<const Chunk> NextBatch(std::span<const Chunk> chunks);

  // Sends each of `bodies` to the link at its position. Returns false if the bucket failed.
  bool Upload(const Links& links, std::span<const std::string_view> bodies);

  // Passes the chunks to `sink` in order. Each comes from the bucket, and has then been checked
  // against its digest, or else from `relay`.
  void Download(std::span<const Chunk> chunks,
                const std::function<Links(std::span<const Chunk>)>& locate,
                const ChunkSource& relay, const ChunkSink& sink);

 private:
  class Batch;

  HttpAnswer Send(schema::Link::Reader link, const HttpRequest& request);
  bool Finish(Batch& batch);

  std::function<void()> check_in_;
  std::function<void(const std::string&)> warn_;
  std::chrono::steady_clock::time_point unusable_until_;
  bool needs_md5_ = false;
  Pool<HttpConnection> connections_;
};

}  // namespace kiln::protocol
