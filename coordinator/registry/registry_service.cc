#include "coordinator/registry/registry_service.h"

#include <deque>

#include "protocol/schema/keys.h"

namespace kiln::coordinator {
namespace {

using protocol::PublishedKey;

using Request = schema::RegistryRequest;

constexpr std::chrono::hours kHold(1);

}  // namespace

void RegistryService::Handle(const Caller& caller, Request::Reader request,
                             schema::FromCoordinator::Builder answer) {
  const Uploads uploads{store_, quotas_, caller.team};
  Tags tags(store_, caller.team);
  const std::string tag = AsString(request.getTag());
  switch (request.which()) {
    case Request::MISSING:
      return uploads.WriteMissing(
          request.getMissing(), [&](const Digest& key) { Hold(key); }, answer);
    case Request::UPLOAD:
      return Hold(uploads.AddChunk(request.getUpload()));
    case Request::DOWNLOAD:
      return answer.setChunk(AsData(uploads.Get(uploads.KeyOf(request.getDownload()))));
    case Request::ADD:
      return Add(uploads, request.getAdd());
    case Request::POINT:
      return Point(caller, request);
    case Request::COPY:
      return tags.Copy(tag, AsString(request.getCopy()),
                       {request.getChange(), caller.name, clock_()});
    case Request::ROLL_BACK:
      return tags.RollBack(tag, request.getChange());
    case Request::REMOVE:
      return tags.Remove(tag);
    case Request::LIST:
      return tags.List(tag, AsString(request.getList()), answer);
    case Request::DESCRIBE:
      return answer.setPublished(*Describe(caller.team, request.getDescribe()));
    case Request::RECALL:
      return answer.setChunk(
          AsData(store_
                     .Get(protocol::ReferenceKey(caller.team,
                                                 Digest::FromBytes(AsView(request.getRecall()))))
                     .value_or("")));
    case Request::REMEMBER:
      return Remember(caller.team, request.getRemember());
  }
  throw Unsupported("this coordinator does not know that request");
}

void RegistryService::Hold(const Digest& key) {
  const WallTime now = clock_();
  if (now > next_expiry_) {
    std::erase_if(held_, [&](const auto& entry) { return entry.second < now; });
    next_expiry_ = now + kHold;
  }
  held_[key] = now + kHold;
}

// The digest of the whole bundle is not verified here, since that would block the coordinator. The
// client that fetches the bundle verifies it.
void RegistryService::Add(const Uploads& uploads, schema::Published::Reader bundle) {
  protocol::PlainName(AsString(bundle.getTarget()), "a target");
  Digest::FromBytes(AsView(bundle.getSourceDigest()));
  Require(bundle.getChunks().size() <= protocol::kMaxChunksPerModel,
          "a bundle is past the limit of ", protocol::kMaxChunksPerModel, " chunks");
  std::vector<Digest> chunks;
  for (const auto chunk : bundle.getChunks())
    Hold(chunks.emplace_back(uploads.KeyOfChunk(chunk.getDigest())));
  const Digest key = PublishedKey(uploads.team, Digest::FromBytes(AsView(bundle.getDigest())));
  const std::string bytes = CanonicalBytes(bundle);
  quotas_.MakeRoom(uploads.team, bytes.size());
  store_.Put(key, bytes, {uploads.team, chunks});
  Hold(key);
  for (const Digest& chunk : chunks) Release(chunk);
}

Parsed<schema::Published> RegistryService::Describe(const std::string& team,
                                                    capnp::Data::Reader digest) {
  const Digest bundle = Digest::FromBytes(AsView(digest));
  const std::optional<std::string> bytes = store_.Get(PublishedKey(team, bundle));
  Require(bytes.has_value(), "the team ", team, " has no bundle with the digest ", bundle.Hex());
  return Parsed<schema::Published>(*bytes);
}

void RegistryService::Point(const Caller& caller, Request::Reader request) {
  Require(request.getPoint().size() <= protocol::kMaxBundlesPerTag, "a tag has at most ",
          protocol::kMaxBundlesPerTag, " bundles");
  std::deque<Parsed<schema::Published>> records;
  std::vector<schema::Published::Reader> bundles;
  for (const auto digest : request.getPoint())
    bundles.push_back(*records.emplace_back(Describe(caller.team, digest)));
  Tags(store_, caller.team)
      .Point(AsString(request.getTag()), bundles, {request.getChange(), caller.name, clock_()});
  for (const auto digest : request.getPoint())
    Release(PublishedKey(caller.team, Digest::FromBytes(AsView(digest))));
}

void RegistryService::Remember(const std::string& team, Request::Remember::Reader request) {
  quotas_.MakeRoom(team, request.getOutputs().size());
  store_.Put(protocol::ReferenceKey(team, Digest::FromBytes(AsView(request.getKey()))),
             AsView(request.getOutputs()), {.owner = team, .sharing = schema::Sharing::REFERENCE});
}

void RegistryService::AddRoots(std::vector<Digest>& roots) {
  Tags::AddRoots(store_, roots);
  const WallTime now = clock_();
  for (const auto& [key, until] : held_) {
    if (until >= now) roots.push_back(key);
  }
}

}  // namespace kiln::coordinator
