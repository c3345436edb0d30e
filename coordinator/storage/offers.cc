#include "coordinator/storage/offers.h"

#include "protocol/schema/keys.h"

namespace kiln::coordinator {
namespace {

using artifacts::Checksum;

// An offer outlives its links, so that an upload which began in time can be confirmed.
constexpr std::chrono::minutes kOfferLife(10);
constexpr std::chrono::seconds kOfferSweepInterval(30);
constexpr size_t kMaxOffersPerTeam = 65'536;
constexpr size_t kMd5Bytes = 16;

}  // namespace

void Offers::Handle(Call& call, const Uploads::Source& source,
                    schema::BucketRequest::Reader request, Call::Answer answer) {
  if (!bucket_.has_bucket()) throw Unsupported("this coordinator has no bucket");
  if (request.isOffer()) return Offer(call, source, request.getOffer(), answer);
  if (request.isConfirm()) return Confirm(call, source, request.getConfirm());
  throw Unsupported("this coordinator does not know that request");
}

void Offers::Offer(Call& call, const Uploads::Source& source, ChunkList chunks,
                   Call::Answer answer) {
  RequireOneBucketRequest(chunks.size());
  const Checksum checksum = bucket_.objects().enforced();
  if (checksum == Checksum::kNone) return static_cast<void>(answer.initLinks(chunks.size()));
  uint64_t bytes = 0;
  for (const auto chunk : chunks) {
    RequireOneMessage(1, chunk.getSize());
    if (checksum == Checksum::kMd5 && chunk.getMd5().size() != kMd5Bytes)
      return answer.setNeedsMd5();
    bytes += chunk.getSize();
  }
  uploads_.WithRoom(call, source, bytes,
                    [=, this, &call](Call::Answer) { Link(call, source.team, chunks, checksum); });
}

void Offers::Link(Call& call, const std::string& team, ChunkList chunks, Checksum checksum) {
  ByKey& offered = offered_[team];
  if (offered.size() + chunks.size() > kMaxOffersPerTeam)
    throw Transient("the team is at the limit of ", kMaxOffersPerTeam, " chunks on their way");
  std::vector<std::pair<artifacts::ObjectName, artifacts::ExpectedBody>> wanted;
  for (const auto chunk : chunks) {
    const Digest digest = Digest::FromBytes(AsView(chunk.getDigest()));
    const Digest key = protocol::UploadKey(team, digest);
    // Clients that upload the same chunk at once share its object.
    Offered& offer = offered[key];
    if (offer.object && offer.chunk.size != chunk.getSize())
      bucket_.Release({key, std::exchange(offer.object, {})});
    offer = {{digest, chunk.getSize()}, offer.object ? offer.object : bucket_.Reserve(), now_};
    const std::string_view sum =
        checksum == Checksum::kMd5 ? AsView(chunk.getMd5()) : digest.view();
    wanted.push_back({{key, offer.object}, {chunk.getSize(), checksum, std::string(sum)}});
  }
  downloads_.AnswerWithLinks(call, chunks.size(),
                             [&objects = bucket_.objects(), wanted = std::move(wanted)](size_t i) {
                               return objects.LinkToPut(wanted[i].first, wanted[i].second);
                             });
}

void Offers::Confirm(Call& call, const Uploads::Source& source, DigestList digests) {
  RequireOneBucketRequest(digests.size());
  const ByKey& offered = offered_[source.team];
  const auto names = std::make_shared<std::vector<artifacts::ObjectName>>();
  uint64_t bytes = 0;
  for (const capnp::Data::Reader digest : digests) {
    const Digest key = KeyOfUpload(source.team, digest);
    const auto offer = offered.find(key);
    names->emplace_back(key, offer == offered.end() ? artifacts::ObjectId() : offer->second.object);
    bytes += offer == offered.end() ? 0 : offer->second.chunk.size;
  }
  const auto look = [names, &objects = bucket_.objects()] {
    objects.ForEach(names->size(), [&](size_t i) {
      artifacts::ObjectName& name = (*names)[i];
      if (name.id && !objects.Has(name)) name.id = {};
    });
  };
  background_.Run(look, call.Then([=, this, &call](Call::Answer) {
    uploads_.WithRoom(call, source, bytes,
                      [=, this](Call::Answer answer) { Enter(source, digests, *names, answer); });
  }));
}

void Offers::Enter(const Uploads::Source& source, DigestList digests,
                   const std::vector<artifacts::ObjectName>& found, Call::Answer answer) {
  ByKey& offered = offered_[source.team];
  std::vector<protocol::Chunk> chunks;
  std::vector<artifacts::ObjectId> objects;
  std::vector<capnp::Data::Reader> missing;
  for (uint32_t i = 0; i < found.size(); ++i) {
    const auto& [key, object] = found[i];
    if (const auto offer = offered.find(key);
        offer != offered.end() && offer->second.object == object) {
      quotas_.NotePinned(source.team, chunks.emplace_back(offer->second.chunk).size);
      objects.push_back(object);
    } else if (store_.Peek(key)) {
      uploads_.HoldChunk(source, digests[i]);
    } else {
      missing.push_back(digests[i]);
    }
  }
  uploads_.Enter(source, chunks, objects);
  for (size_t i = 0; i < chunks.size(); ++i) {
    const Digest key = protocol::UploadKey(source.team, chunks[i].digest);
    offered.erase(key);
    bucket_.Release({key, objects[i]});
  }
  Fill(answer.initMissing(missing.size()), missing);
}

void Offers::Tick(std::chrono::milliseconds now) {
  now_ = now;
  if (now - swept_ < kOfferSweepInterval) return;
  swept_ = now;
  for (auto& [team, offered] : offered_) {
    for (auto offer = offered.begin(); offer != offered.end();) {
      if (now - offer->second.time < kOfferLife) {
        ++offer;
        continue;
      }
      const artifacts::ObjectName name{offer->first, offer->second.object};
      offer = offered.erase(offer);
      bucket_.Release(name);
    }
  }
}

}  // namespace kiln::coordinator
