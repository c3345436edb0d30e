#include "coordinator/storage/downloads.h"

#include <algorithm>

#include "base/parallel.h"
#include "protocol/schema/keys.h"
#include "protocol/schema/outgoing.h"

namespace kiln::coordinator {

using artifacts::KeyedEntry;

Digest KeyOfUpload(const std::string& team, capnp::Data::Reader digest) {
  return protocol::UploadKey(team, Digest::FromBytes(AsView(digest)));
}

Error LostUpload() {
  return InvalidInput("the store does not have all its weights; submit or publish it again");
}

void RequireOneMessage(size_t chunks, uint64_t bytes) {
  Require(chunks <= protocol::kMaxChunksPerMessage && bytes <= protocol::kChunkBytes,
          "a message is past the limit of ", protocol::kMaxChunksPerMessage, " chunks and ",
          protocol::kChunkBytes, " bytes");
}

void RequireOneBucketRequest(size_t chunks) {
  Require(chunks <= protocol::kMaxChunksPerBucketRequest, "a request is past the limit of ",
          protocol::kMaxChunksPerBucketRequest, " chunks");
}

void Downloads::ServeEntries(Call& call, const std::vector<KeyedEntry>& entries, bool as_list,
                             Call::Handler if_lost) {
  struct Content {
    KeyedEntry keyed;
    std::optional<std::string> bytes;
  };
  struct Served {
    std::vector<Content> contents;
    std::string message;
  };
  const auto served = std::make_shared<Served>();
  size_t objects = 0;
  for (const auto& [key, entry] : entries) {
    const bool is_blob = entry.belongs_in_blob() && !store_.migrating();
    served->contents.push_back(
        {{key, entry}, is_blob ? std::nullopt : store_.ContentInDatabase(entry)});
    objects += entry.object ? 1 : 0;
  }
  // It leaves only the contents that are lost.
  const auto read = [this, served, as_list, number = call.message().getCall(),
                     bucket = objects > 0 ? &bucket_.objects() : nullptr] {
    const auto read_one = [&](size_t i) {
      auto& [keyed, bytes] = served->contents[i];
      // Whoever asks for an upload checks its digest too.
      if (!bytes || DigestOf(*bytes) != keyed.entry.digest)
        bytes = store_.blobs().Get(keyed.entry.digest, keyed.entry.provenance.is_upload());
      if (!bytes && keyed.entry.object) bytes = bucket->Get(keyed.key, keyed.entry);
    };
    const size_t count = served->contents.size();
    bucket != nullptr ? bucket->ForEach(count, read_one) : InParallel(count, 1, read_one);
    protocol::Outgoing<schema::FromCoordinator> reply;
    reply->setCall(number);
    if (as_list) reply->initChunks(count);
    for (uint32_t i = 0; const auto& [keyed, bytes] : served->contents) {
      if (bytes)
        as_list ? reply->getChunks().set(i++, AsData(*bytes)) : reply->setChunk(AsData(*bytes));
    }
    std::erase_if(served->contents, [](const Content& each) { return each.bytes.has_value(); });
    served->message = reply.Bytes();
  };
  background_.Run(
      read, call.Then([this, &call, served, if_lost = std::move(if_lost)](Call::Answer answer) {
        if (served->contents.empty()) return call.AnswerWith(std::move(served->message));
        for (const auto& [lost, bytes] : served->contents) {
          lost.entry.object ? bucket_.NoteLost({lost.key, lost.entry.object})
                            : store_.DropDamaged(lost.entry.digest);
        }
        if_lost(answer);
      }));
}

KeyedEntry Downloads::EntryOf(const std::string& team, capnp::Data::Reader digest) {
  const Digest key = KeyOfUpload(team, digest);
  std::optional<artifacts::Entry> entry = store_.Find(key, false);
  if (!entry) throw LostUpload();
  return {key, std::move(*entry)};
}

void Downloads::Serve(Call& call, const std::string& team, capnp::Data::Reader digest) {
  ServeEntries(call, {EntryOf(team, digest)}, false, [](Call::Answer) { throw LostUpload(); });
}

void Downloads::Serve(Call& call, const std::string& team, DigestList digests) {
  std::vector<KeyedEntry> entries;
  for (uint64_t bytes = 0; const capnp::Data::Reader digest : digests) {
    bytes += entries.emplace_back(EntryOf(team, digest)).entry.size;
    RequireOneMessage(entries.size(), bytes);
  }
  ServeEntries(call, entries, true, [](Call::Answer) { throw LostUpload(); });
}

void Downloads::ServeCached(Call& call, const Digest& key) {
  const auto answer_empty = [](Call::Answer answer) { answer.initChunk(0); };
  const std::optional<artifacts::Entry> entry = store_.Find(key);
  entry ? ServeEntries(call, {{key, *entry}}, false, answer_empty)
        : call.Then(answer_empty)(std::nullopt);
}

void Downloads::Locate(Call& call, const std::string& team, DigestList digests) {
  RequireOneBucketRequest(digests.size());
  std::vector<artifacts::ObjectName> names;
  for (const capnp::Data::Reader digest : digests) {
    const auto [key, entry] = EntryOf(team, digest);
    names.emplace_back(key, entry.object);
  }
  AnswerWithLinks(call, digests.size(), [this, names = std::move(names)](size_t i) {
    return names[i].id ? bucket_.objects().LinkToGet(names[i]) : artifacts::Link();
  });
}

// Signing may have to wait for new credentials.
void Downloads::AnswerWithLinks(Call& call, size_t count,
                                std::function<artifacts::Link(size_t)> make) {
  const auto links = std::make_shared<std::vector<artifacts::Link>>();
  background_.Run(
      [links, count, make = std::move(make)] {
        while (links->size() < count) links->push_back(make(links->size()));
      },
      call.Then([links](Call::Answer answer) {
        auto list = answer.initLinks(links->size());
        for (uint32_t i = 0; const auto& [url, headers] : *links) {
          list[i].setUrl(url);
          Fill(list[i++].initHeaders(headers.size()), headers);
        }
      }));
}

}  // namespace kiln::coordinator
