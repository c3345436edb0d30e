#include "coordinator/storage/uploads.h"

#include "base/log.h"
#include "base/message.h"
#include "protocol/schema/keys.h"
#include "protocol/schema/outgoing.h"

namespace kiln::coordinator {
namespace {

constexpr size_t kChunksPerSlice = 128;

Error LostUpload() {
  return InvalidInput("the store does not have all its weights; submit or publish it again");
}

void RequireOneMessage(size_t chunks, uint64_t bytes) {
  Require(chunks <= protocol::kMaxChunksPerMessage && bytes <= protocol::kChunkBytes,
          "a message is past the limit of ", protocol::kMaxChunksPerMessage, " chunks and ",
          protocol::kChunkBytes, " bytes");
}

}  // namespace

struct Uploads::Survey {
  std::vector<uint32_t> missing;  // Positions in the request.
};

Digest KeyOfUpload(const std::string& team, capnp::Data::Reader digest) {
  return protocol::UploadKey(team, Digest::FromBytes(AsView(digest)));
}

Done Uploads::Refusing(const Source& source, Done done) {
  return [this, source, done = std::move(done)](const std::optional<Error>& error) {
    if (error) holds_.Refuse(source.holder, *error);
    if (error && source.releases_on_refusal) holds_.Release(source.holder);
    done(error);
  };
}

void Uploads::WithRoom(Call& call, const Source& source, uint64_t bytes, Call::Handler next) {
  quotas_.Admit(source.team, bytes, Refusing(source, call.Then(std::move(next))));
}

void Uploads::WhenSynced(Call& call, Call::Handler next) {
  background_.Run([this] { store_.blobs().Sync(); }, call.Then(std::move(next)));
}

// A chunk that is there is checked too, so that sending a model again mends what has rotted.
artifacts::Task Uploads::FindMissing(Source source, capnp::List<capnp::Data>::Reader digests,
                                     std::shared_ptr<Survey> survey) {
  for (uint32_t start = 0; start < digests.size(); start += kChunksPerSlice) {
    std::vector<std::pair<uint32_t, Digest>> blobs;
    for (uint32_t i = start; i < std::min<size_t>(digests.size(), start + kChunksPerSlice); ++i) {
      const Digest key = KeyOfUpload(source.team, digests[i]);
      const std::optional<artifacts::Entry> entry = store_.Find(key, false);
      if (!entry) {
        survey->missing.push_back(i);
        continue;
      }
      holds_.Hold(source.holder, key);
      quotas_.NotePinned(source.team, entry->size);
      if (!store_.migrating() || !store_.ContentInDatabase(*entry))
        blobs.emplace_back(i, entry->digest);
    }
    co_yield blobs.empty() ? artifacts::Task::Pause() : artifacts::Task::Work([&] {
      std::erase_if(blobs, [&](const auto& blob) { return store_.blobs().IsIntact(blob.second); });
    });
    for (const auto& [position, digest] : blobs) {
      store_.DropDamaged(digest);
      survey->missing.push_back(position);
    }
  }
}

void Uploads::AnswerMissing(Call& call, const Source& source,
                            capnp::List<capnp::Data>::Reader digests,
                            capnp::List<uint32_t>::Reader sizes) {
  Require(digests.size() <= protocol::kMaxChunksPerModel, "a model is past the limit of ",
          protocol::kMaxChunksPerModel, " chunks");
  Require(sizes.size() == 0 || sizes.size() == digests.size(), "each chunk must have one size");
  const auto survey = std::make_shared<Survey>();
  const auto list_them = [survey, digests](Call::Answer answer) {
    auto list = answer.initMissing(survey->missing.size());
    for (uint32_t i = 0; i < list.size(); ++i) list.set(i, digests[survey->missing[i]]);
  };
  background_.Start(FindMissing(source, digests, survey), call.Then([=, this, &call](Call::Answer) {
    uint64_t bytes = 0;
    for (const uint32_t i : survey->missing) bytes += i < sizes.size() ? sizes[i] : 0;
    WithRoom(call, source, bytes, list_them);
  }));
}

void Uploads::Enter(const Source& source, const std::vector<protocol::Chunk>& chunks) {
  holds_.RequireOpen(source.holder);
  const std::vector<bool> is_new = store_.AddChunks(source.team, chunks);
  for (size_t i = 0; i < chunks.size(); ++i) {
    const Digest key = protocol::UploadKey(source.team, chunks[i].digest);
    is_new[i] ? holds_.HoldNew(source.holder, key, source.team, chunks[i].size)
              : holds_.Hold(source.holder, key);
  }
}

void Uploads::TakeChunks(Call& call, const Source& source,
                         std::vector<capnp::Data::Reader> chunks) {
  uint64_t bytes = 0;
  for (const capnp::Data::Reader chunk : chunks) bytes += chunk.size();
  RequireOneMessage(chunks.size(), bytes);
  holds_.RequireOpen(source.holder);
  WithRoom(call, source, bytes, [=, this, &call, chunks = std::move(chunks)](Call::Answer) {
    holds_.RequireOpen(source.holder);
    const auto written = std::make_shared<std::vector<protocol::Chunk>>();
    const auto write = [this, written, chunks] {
      for (const capnp::Data::Reader chunk : chunks) {
        const Digest digest = DigestOf(AsView(chunk));
        store_.blobs().Put(digest, AsView(chunk), artifacts::Durability::kSurvivesTheMachine);
        written->emplace_back(digest, chunk.size());
      }
    };
    quotas_.BeginWrite(source.team, bytes);
    background_.Run(write,
                    [=, this, done = Refusing(source, call.Then())](std::optional<Error> error) {
                      quotas_.EndWrite(source.team, bytes);
                      for (const auto& [digest, size] : *written) store_.blobs().Unpin(digest);
                      try {
                        if (!error) Enter(source, *written);
                      } catch (...) {
                        error = CurrentError();
                      }
                      done(error);
                      for (const auto& [digest, size] : *written) {
                        if (error && !store_.IsHeld(digest)) store_.blobs().Discard(digest);
                      }
                    });
  });
}

void Uploads::TakeCached(Call& call, const Digest& key, capnp::Data::Reader bytes,
                         const artifacts::Provenance& provenance) {
  WithRoom(call, {provenance.owner}, bytes.size(), [=, this, &call](Call::Answer) {
    if (!artifacts::Entry{.size = bytes.size(), .provenance = provenance}.belongs_in_blob())
      return store_.Put(key, AsView(bytes), provenance);
    const auto digest = std::make_shared<Digest>();
    const auto write = [this, digest, bytes] {
      *digest = DigestOf(AsView(bytes));
      store_.blobs().Put(*digest, AsView(bytes), artifacts::Durability::kSurvivesTheProcess);
    };
    background_.Run(write, call.Then([=, this](Call::Answer) {
      store_.blobs().Unpin(*digest);
      store_.AddBlob(key, *digest, bytes.size(), provenance);
    }));
  });
}

void Uploads::ServeEntries(Call& call, const std::vector<artifacts::Entry>& entries, bool as_list,
                           Call::Handler if_lost) {
  struct Content {
    Digest digest;
    bool is_upload;  // Whoever asks for an upload checks its digest too.
    std::optional<std::string> bytes;
  };
  struct Served {
    std::vector<Content> contents;
    std::string message;
  };
  const auto served = std::make_shared<Served>();
  for (const artifacts::Entry& entry : entries) {
    const bool is_blob = entry.belongs_in_blob() && !store_.migrating();
    served->contents.emplace_back(entry.digest, entry.provenance.is_upload(),
                                  is_blob ? std::nullopt : store_.ContentInDatabase(entry));
  }
  // It leaves only the contents that are lost.
  const auto read = [this, served, as_list, number = call.message().getCall()] {
    protocol::Outgoing<schema::FromCoordinator> reply;
    reply->setCall(number);
    if (as_list) reply->initChunks(served->contents.size());
    for (uint32_t i = 0; auto& [digest, is_upload, bytes] : served->contents) {
      if (!bytes || DigestOf(*bytes) != digest) bytes = store_.blobs().Get(digest, is_upload);
      if (bytes)
        as_list ? reply->getChunks().set(i++, AsData(*bytes)) : reply->setChunk(AsData(*bytes));
    }
    std::erase_if(served->contents, [](const Content& each) { return each.bytes.has_value(); });
    served->message = reply.Bytes();
  };
  background_.Run(
      read, call.Then([this, &call, served, if_lost = std::move(if_lost)](Call::Answer answer) {
        if (served->contents.empty()) return call.AnswerWith(std::move(served->message));
        for (const Content& lost : served->contents) store_.DropDamaged(lost.digest);
        if_lost(answer);
      }));
}

artifacts::Entry Uploads::EntryOf(const std::string& team, capnp::Data::Reader digest) {
  std::optional<artifacts::Entry> entry = store_.Find(KeyOfUpload(team, digest), false);
  if (!entry) throw LostUpload();
  return std::move(*entry);
}

void Uploads::Serve(Call& call, const std::string& team, capnp::Data::Reader digest) {
  ServeEntries(call, {EntryOf(team, digest)}, false, [](Call::Answer) { throw LostUpload(); });
}

void Uploads::Serve(Call& call, const std::string& team, capnp::List<capnp::Data>::Reader digests) {
  std::vector<artifacts::Entry> entries;
  for (uint64_t bytes = 0; const capnp::Data::Reader digest : digests) {
    bytes += entries.emplace_back(EntryOf(team, digest)).size;
    RequireOneMessage(entries.size(), bytes);
  }
  ServeEntries(call, entries, true, [](Call::Answer) { throw LostUpload(); });
}

void Uploads::ServeCached(Call& call, const Digest& key) {
  const auto answer_empty = [](Call::Answer answer) { answer.initChunk(0); };
  const std::optional<artifacts::Entry> entry = store_.Find(key);
  entry ? ServeEntries(call, {*entry}, false, answer_empty) : call.Then(answer_empty)(std::nullopt);
}

Digest Uploads::Add(const Source& source, std::string_view bytes, std::vector<Digest> references,
                    const std::optional<Digest>& given_key) {
  const Digest key = given_key ? *given_key : protocol::UploadKey(source.team, DigestOf(bytes));
  const std::optional<artifacts::Entry> old = store_.Peek(key);
  quotas_.NotePinned(source.team, bytes.size());
  try {
    if (!old || !old->has_copy || store_.Get(key) != bytes)
      store_.Put(key, bytes, {source.team, std::move(references)});
  } catch (const Error& error) {
    Refusing(source, [](const auto&) {})(error);
    throw;
  }
  old ? holds_.Hold(source.holder, key)
      : holds_.HoldNew(source.holder, key, source.team, bytes.size());
  return key;
}

Digest Uploads::HoldChunk(const Source& source, capnp::Data::Reader digest) {
  const Digest key = KeyOfUpload(source.team, digest);
  // Only a repair removes an entry that is held.
  if (store_.repairs() == 0 && holds_.Has(source.holder, key)) return key;
  Require(store_.Find(key, false).has_value(),
          "a chunk of its weights was not uploaded; the file may have changed meanwhile");
  holds_.Hold(source.holder, key);
  return key;
}

std::string Uploads::Get(const Digest& key) {
  std::optional<std::string> bytes = store_.Get(key);
  if (!bytes) throw LostUpload();
  return std::move(*bytes);
}

void Uploads::Tick() {
  artifacts::BlobStore& blobs = store_.blobs();
  if (tidying_ || (!blobs.has_unsynced() && !blobs.has_discarded())) return;
  tidying_ = true;
  background_.Run(
      [&blobs] {
        blobs.RemoveDiscarded();
        blobs.Sync();
      },
      [this](const std::optional<Error>& error) {
        tidying_ = false;
        if (error) LogWarning("store failed", {{"error", error->what()}});
      });
}

}  // namespace kiln::coordinator
