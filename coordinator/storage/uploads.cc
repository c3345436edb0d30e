#include "coordinator/storage/uploads.h"

#include "base/log.h"
#include "base/message.h"
#include "protocol/schema/keys.h"

namespace kiln::coordinator {
namespace {

constexpr size_t kChunksPerSlice = 128;

}  // namespace

struct Uploads::Survey {
  std::vector<uint32_t> missing;  // Positions in the request.
};

Done Uploads::Refusing(const Source& source, Done done) {
  return [this, source, done = std::move(done)](const std::optional<Error>& error) {
    const bool is_refused = error && !error->is_wait();
    if (is_refused) holds_.Refuse(source.holder, *error);
    if (is_refused && source.releases_on_refusal) holds_.Release(source.holder);
    done(error);
  };
}

void Uploads::WithRoom(Call& call, const Source& source, uint64_t bytes, Call::Handler next) {
  quotas_.Admit(source.team, bytes, Refusing(source, call.Then(std::move(next))));
}

void Uploads::WhenDurable(Call& call, std::span<const Digest> keys, Call::Handler next) {
  if (!store_.IsWritten(keys)) throw MustWait("uploads are on their way to the bucket");
  background_.Run([this] { store_.blobs().Sync(); }, call.Then(std::move(next)));
}

// A chunk that is on the disk is checked too, so that sending a model again mends what has rotted.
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
      if (!entry->object && (!store_.migrating() || !store_.ContentInDatabase(*entry)))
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

void Uploads::Enter(const Source& source, const std::vector<protocol::Chunk>& chunks,
                    const std::vector<artifacts::ObjectId>& objects) {
  holds_.RequireOpen(source.holder);
  const std::vector<bool> is_new = store_.AddChunks(source.team, chunks, objects);
  for (size_t i = 0; i < chunks.size(); ++i) {
    const Digest key = protocol::UploadKey(source.team, chunks[i].digest);
    is_new[i] ? holds_.HoldNew(source.holder, key, source.team, chunks[i].size)
              : holds_.Hold(source.holder, key);
  }
  store_.Commit();
}

void Uploads::TakeChunks(Call& call, const Source& source,
                         std::vector<capnp::Data::Reader> chunks) {
  uint64_t bytes = 0;
  for (const capnp::Data::Reader chunk : chunks) bytes += chunk.size();
  RequireOneMessage(chunks.size(), bytes);
  holds_.RequireOpen(source.holder);
  WithRoom(call, source, bytes, [=, this, &call, chunks = std::move(chunks)](Call::Answer) {
    holds_.RequireOpen(source.holder);
    bucket_.has_bucket() ? WriteToBucket(call, source, chunks)
                         : WriteToBlobs(call, source, chunks, bytes);
  });
}

void Uploads::WriteToBlobs(Call& call, const Source& source,
                           std::vector<capnp::Data::Reader> chunks, uint64_t bytes) {
  const auto written = std::make_shared<std::vector<protocol::Chunk>>();
  const auto write = [this, written, chunks = std::move(chunks)] {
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
                      if (!error) Enter(source, *written, {});
                    } catch (...) {
                      error = CurrentError();
                    }
                    done(error);
                    for (const auto& [digest, size] : *written) {
                      if (error && !store_.IsHeld(digest)) store_.blobs().Discard(digest);
                    }
                  });
}

// An object's key follows from its digest, which is known only on the other thread.
void Uploads::WriteToBucket(Call& call, const Source& source,
                            std::vector<capnp::Data::Reader> chunks) {
  const auto written = std::make_shared<std::vector<protocol::Chunk>>(chunks.size());
  std::vector<artifacts::ObjectId> ids;
  uint64_t bytes = 0;
  for (const capnp::Data::Reader chunk : chunks) {
    ids.push_back(bucket_.Reserve());
    bytes += chunk.size();
  }
  const auto name_of = [=](size_t i) {
    return artifacts::ObjectName{protocol::UploadKey(source.team, (*written)[i].digest), ids[i]};
  };
  const auto write = [=, chunks = std::move(chunks), &objects = bucket_.objects()] {
    objects.ForEach(chunks.size(), [&](size_t i) {
      (*written)[i] = {DigestOf(AsView(chunks[i])), chunks[i].size()};
      objects.Put(name_of(i), AsView(chunks[i]));
    });
  };
  quotas_.BeginWrite(source.team, bytes);
  background_.Run(write,
                  [=, this, done = Refusing(source, call.Then())](std::optional<Error> error) {
                    quotas_.EndWrite(source.team, bytes);
                    try {
                      if (!error) Enter(source, *written, ids);
                    } catch (...) {
                      error = CurrentError();
                    }
                    done(error);
                    for (size_t i = 0; i < ids.size(); ++i) bucket_.Release(name_of(i));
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

Digest Uploads::Add(const Source& source, std::string_view bytes, std::vector<Digest> references,
                    const std::optional<Digest>& given_key) {
  const Digest key = given_key ? *given_key : protocol::UploadKey(source.team, DigestOf(bytes));
  const std::optional<artifacts::Entry> old = store_.Peek(key);
  quotas_.NotePinned(source.team, bytes.size());
  try {
    // Until a ledger has the new list, it has the old one, whose chunks must then stay.
    if (old && old->object && old->provenance.references != references) {
      for (const Digest& chunk : old->provenance.references) holds_.Hold(source.holder, chunk);
    }
    if (!old || !old->has_copy || old->object || store_.Get(key) != bytes)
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
