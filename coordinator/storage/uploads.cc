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
  background_.Start(FindMissing(source, digests, survey),
                    call.Then([=, this, &call](Call::Answer) {
                      uint64_t bytes = 0;
                      for (const uint32_t i : survey->missing) bytes += i < sizes.size() ? sizes[i] : 0;
                      WithRoom(call, source, bytes, list_them);
                    }));
}

void Uploads::Enter(const Source& source, const Digest& digest, uint64_t size) {
  holds_.RequireOpen(source.holder);
  const Digest key = protocol::UploadKey(source.team, digest);
  if (store_.Find(key, false)) return holds_.Hold(source.holder, key);
  store_.AddBlob(key, digest, size, {source.team});
  holds_.HoldNew(source.holder, key, source.team, size);
}

void Uploads::TakeChunk(Call& call, const Source& source, capnp::Data::Reader chunk) {
  Require(chunk.size() <= protocol::kChunkBytes, "a chunk is past the limit of ",
          protocol::kChunkBytes, " bytes");
  holds_.RequireOpen(source.holder);
  WithRoom(call, source, chunk.size(), [=, this, &call](Call::Answer) {
    holds_.RequireOpen(source.holder);
    const auto digest = std::make_shared<Digest>();
    const auto write = [this, digest, chunk] {
      *digest = DigestOf(AsView(chunk));
      store_.blobs().Put(*digest, AsView(chunk), artifacts::Durability::kSurvivesTheMachine);
    };
    quotas_.BeginWrite(source.team, chunk.size());
    background_.Run(write, [=, this, done = Refusing(source, call.Then())](
                               const std::optional<Error>& error) {
      quotas_.EndWrite(source.team, chunk.size());
      if (error) return done(error);
      store_.blobs().Unpin(*digest);
      try {
        Enter(source, *digest, chunk.size());
      } catch (...) {
        done(CurrentError());
        if (!store_.IsHeld(*digest)) store_.blobs().Discard(*digest);
        return;
      }
      done(std::nullopt);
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

void Uploads::ServeEntry(Call& call, const artifacts::Entry& entry, bool is_checked_by_peer,
                         Call::Handler if_lost) {
  const Digest digest = entry.digest;
  std::optional<std::string> held;
  if (store_.migrating() || !entry.belongs_in_blob()) held = store_.ContentInDatabase(entry);
  const auto message = std::make_shared<std::string>();
  const auto read = [=, this, number = call.message().getCall(), held = std::move(held)] {
    const std::optional<std::string> bytes =
        held && DigestOf(*held) == digest ? held : store_.blobs().Get(digest, is_checked_by_peer);
    if (!bytes) return;
    protocol::Outgoing<schema::FromCoordinator> reply;
    reply->setCall(number);
    reply->setChunk(AsData(*bytes));
    *message = reply.Bytes();
  };
  background_.Run(read, call.Then([=, this, &call, if_lost = std::move(if_lost)](Call::Answer answer) {
    if (!message->empty()) return call.AnswerWith(std::move(*message));
    store_.DropDamaged(digest);
    if_lost(answer);
  }));
}

void Uploads::Serve(Call& call, const std::string& team, capnp::Data::Reader digest) {
  const std::optional<artifacts::Entry> entry = store_.Find(KeyOfUpload(team, digest), false);
  if (!entry) throw LostUpload();
  ServeEntry(call, *entry, true, [](Call::Answer) { throw LostUpload(); });
}

void Uploads::ServeCached(Call& call, const Digest& key) {
  const auto answer_empty = [](Call::Answer answer) { answer.initChunk(0); };
  const std::optional<artifacts::Entry> entry = store_.Find(key);
  entry ? ServeEntry(call, *entry, false, answer_empty) : call.Then(answer_empty)(std::nullopt);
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
