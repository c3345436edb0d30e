#include "coordinator/registry/registry_service.h"

#include <deque>

#include "coordinator/registry/fetching.h"
#include "protocol/schema/keys.h"

namespace kiln::coordinator {
namespace {

using protocol::PublishedKey;

using Request = schema::RegistryRequest;

constexpr std::chrono::minutes kPublisherTimeout(1);
constexpr size_t kAnswersRemembered = 10'000;

// The id of a build has no space, so this is never one.
std::string HolderOf(const std::string& peer) { return "peer " + peer; }

}  // namespace

Uploads::Source RegistryService::SourceOf(const Caller& caller, const Call& call, bool anew) {
  absent_[call.peer().name] = {};
  holds_.Open(HolderOf(call.peer().name), anew);
  return {caller.team, HolderOf(call.peer().name), true};
}

void RegistryService::Tick(std::chrono::milliseconds elapsed) {
  for (auto peer = absent_.begin(); peer != absent_.end();) {
    peer->second = send_(peer->first, protocol::Notification()) ? std::chrono::milliseconds()
                                                                : peer->second + elapsed;
    const bool gone = peer->second > kPublisherTimeout;
    if (gone) holds_.Close(HolderOf(peer->first));
    peer = gone ? absent_.erase(peer) : std::next(peer);
  }
}

void RegistryService::Handle(const Caller& caller, Call& call, Request::Reader request,
                             Call::Answer answer) {
  if (IsForFetching(request)) return AnswerFetching(store_, downloads_, caller.team, call, answer);
  const auto once = std::bind_front(&RegistryService::Once, this, caller.team, request.getChange());
  Tags tags(store_, caller.team);
  const std::string tag = AsString(request.getTag());
  const Tags::Change change{request.getChange(), caller.author(), clock_()};
  const auto key_of_run = [&](capnp::Data::Reader run) {
    return protocol::ReferenceKey(caller.team, Digest::FromBytes(AsView(run)));
  };
  switch (request.which()) {
    case Request::MISSING:
      return uploads_.AnswerMissing(call, SourceOf(caller, call, true), request.getMissing(),
                                    request.getSizes());
    case Request::UPLOAD:
    case Request::UPLOADS:
      return uploads_.TakeChunks(call, SourceOf(caller, call), ChunksOf(request));
    case Request::BUCKET:
      return offers_.Handle(call, SourceOf(caller, call), request.getBucket(), answer);
    case Request::ADD: {
      const Uploads::Source source = SourceOf(caller, call);
      return uploads_.WithRoom(call, source,
                               request.getAdd().totalSize().wordCount * sizeof(capnp::word),
                               [=, this](Call::Answer) { Add(source, request.getAdd()); });
    }
    case Request::POINT:
      return Point(caller, call, request);
    case Request::COPY:
      return once([&] { tags.Copy(tag, AsString(request.getCopy()), change); });
    case Request::ROLL_BACK:
      return once([&] { tags.RollBack(tag, change); });
    case Request::REMOVE:
      return once([&] { tags.Remove(tag, change); });
    case Request::RECALL:
      return downloads_.ServeCached(call, key_of_run(request.getRecall()));
    case Request::REMEMBER:
      return uploads_.TakeCached(call, key_of_run(request.getRemember().getKey()),
                                 request.getRemember().getOutputs(),
                                 {.owner = caller.team, .sharing = schema::Sharing::REFERENCE});
    default:
      throw Unsupported("this coordinator does not know that request");
  }
}

// A client that reconnects sends its request again, so both copies may arrive.
void RegistryService::Once(const std::string& team, uint64_t request,
                           const std::function<void()>& change) {
  if (request == 0) return change();
  if (WasCarriedOut(store_, team, request)) return;
  auto found = answered_.find({team, request});
  if (found == answered_.end()) {
    std::optional<Error> refusal = RefusalOf(change);
    if (answered_.size() == kAnswersRemembered) {
      answered_.erase(answered_in_order_.front());
      answered_in_order_.pop_front();
    }
    found =
        answered_.emplace(answered_in_order_.emplace_back(team, request), std::move(refusal)).first;
  }
  if (const std::optional<Error>& refusal = found->second) throw Error(*refusal);
}

// The digest of the whole bundle is not verified here, since that would mean reading all of it. The
// client that fetches the bundle verifies it.
void RegistryService::Add(const Uploads::Source& source, schema::Published::Reader bundle) {
  protocol::PlainName(AsString(bundle.getTarget()), "a target");
  Require(bundle.getTargets().size() <= protocol::kMaxBundlesPerTag,
          "a bundle has too many targets");
  for (const auto target : bundle.getTargets()) protocol::PlainName(AsString(target), "a target");
  Digest::FromBytes(AsView(bundle.getSourceDigest()));
  Require(bundle.getChunks().size() <= protocol::kMaxChunksPerModel,
          "a bundle is past the limit of ", protocol::kMaxChunksPerModel, " chunks");
  std::vector<Digest> chunks;
  for (const auto chunk : bundle.getChunks())
    chunks.push_back(uploads_.HoldChunk(source, chunk.getDigest()));
  const Digest key =
      uploads_.Add(source, CanonicalBytes(bundle), std::move(chunks),
                   PublishedKey(source.team, Digest::FromBytes(AsView(bundle.getDigest()))));
  if (!store_.IsWritten({&key, 1}))
    throw MustWait("the list of chunks is on its way to the bucket");
  store_.Commit();
}

void RegistryService::Point(const Caller& caller, Call& call, Request::Reader request) {
  Require(request.getPoint().size() <= protocol::kMaxBundlesPerTag, "a tag has at most ",
          protocol::kMaxBundlesPerTag, " bundles");
  std::vector<Digest> keys;
  for (const auto digest : request.getPoint())
    keys.push_back(PublishedKey(caller.team, Digest::FromBytes(AsView(digest))));
  uploads_.WhenDurable(call, keys, [=, this, &call](Call::Answer) {
    Once(caller.team, request.getChange(), [&] {
      // A list may have been collected and sent again meanwhile.
      if (!store_.IsWritten(keys)) throw MustWait("a list of chunks is on its way to the bucket");
      const Uploads::Source source = SourceOf(caller, call);
      std::deque<Parsed<schema::Published>> records;
      std::vector<schema::Published::Reader> bundles;
      for (const auto digest : request.getPoint()) {
        bundles.push_back(*records.emplace_back(PublishedBundle(store_, caller.team, digest)));
        // No tag may have had the bundle for a while, so a collection may have taken part of it.
        for (const auto chunk : bundles.back().getChunks()) {
          const Digest key = KeyOfUpload(caller.team, chunk.getDigest());
          Require(store_.Peek(key).has_value(), "the store no longer has all of the bundle ",
                  Digest::FromBytes(AsView(digest)).Hex(), "; publish it again");
          holds_.Hold(source.holder, key);
        }
        holds_.Hold(source.holder, keys[bundles.size() - 1]);
      }
      Tags(store_, caller.team)
          .Point(AsString(request.getTag()), bundles,
                 {request.getChange(), caller.author(), clock_()});
      holds_.Keep(source.holder);
    });
  });
}

}  // namespace kiln::coordinator
