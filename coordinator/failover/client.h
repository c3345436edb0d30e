#pragma once

// What the users of a simulated farm do, and what they were told.

#include <random>

#include "coordinator/failover/network.h"
#include "coordinator/failover/tag_history.h"

namespace kiln::coordinator::failover {

using artifacts::Task;

inline void Check(bool holds, const std::string& fault) {
  if (!holds) throw std::logic_error(fault);
}

// What the farm has acknowledged to any of its users.
struct Promises {
  std::map<std::string, std::string> builds;  // The model of each, by its id.
  std::map<std::string, std::vector<TagOperation>> tags;
  std::map<std::string, std::string> bundles;  // By their digests.
  uint64_t clock = 0;  // It orders the beginnings and the ends of operations.
};

// A bundle is one chunk here, and so are a model's weights, which are its name.
class Client {
 public:
  Client(Peer& peer, BucketState& bucket, Promises& promises, uint64_t seed)
      : peer_(peer), bucket_(bucket), promises_(promises), random_(seed) {}

  // Does random things for as long as `goes_on` holds.
  Task Work(const bool& goes_on) {
    for (bool is_first = true; goes_on; is_first = false) {
      // Each command begins so.
      if (is_first || random_() % 2 == 0) {
        co_yield peer_.Ask([](auto message) { message.setPing(); });
        CheckAnswered();
      }
      const std::string tag = random_() % 4 == 0 ? "m:b" : "m:a";
      // Few contents, so that what has been collected is sent again.
      const std::string word{Letter(), Letter()};
      switch (random_() % 12) {
        case 0:
        case 1:
          co_yield Submit(word);
          break;
        case 2:
        case 3:
        case 4:
          co_yield Publish(tag, word);
          break;
        case 5:
        case 6:
          co_yield Change(tag, {Kind::kRollBack}, [](auto request) { request.setRollBack(); });
          break;
        case 7:
          co_yield Change(tag, {Kind::kRemove}, [](auto request) { request.setRemove(); });
          break;
        case 8:
          co_yield Collect();
          break;
        case 9:
          co_yield Forget();
          break;
        default:
          co_yield Read(tag, false);
      }
    }
  }

  // Checks all the promises, on a farm that nobody else uses.
  Task Audit() {
    for (const auto& [id, model] : promises_.builds) co_yield AwaitBuild(id, model);
    for (const char* tag : {"m:a", "m:b"}) co_yield Read(tag, true);
    co_yield peer_.Ask(rig::AsAdmin([](auto request) { request.initVerify(0); }));
    for (const auto fault : answer().getVerified().getFaults()) Check(false, AsString(fault));
  }

 private:
  using Kind = TagOperation::Kind;
  using RegistryFill = std::function<void(schema::RegistryRequest::Builder)>;

  char Letter() { return static_cast<char>('a' + random_() % 3); }
  schema::FromCoordinator::Reader answer() const { return peer_.answer(); }
  bool was_refused() const { return answer().isFailure() || answer().isUnknownBuild(); }
  void CheckAnswered() const {
    if (answer().isFailure()) Check(false, AsString(answer().getFailure().getMessage()));
    Check(!answer().isUnknownBuild(), "a build that was acknowledged is unknown");
  }

  // Asks about the chunks of a build or, if that is empty, of the registry.
  template <typename Fill>
  Task AskAbout(const std::string& build, Fill fill) {
    return peer_.Ask(build.empty() ? rig::ToRegistry("", fill) : rig::About(build, fill));
  }

  Task Upload(std::string build, std::string chunk) {
    const Digest digest = DigestOf(chunk);
    const capnp::Data::Reader name = AsData(digest.view());
    co_yield AskAbout(build, [&](auto request) { request.initMissing(1).set(0, name); });
    while (!was_refused() && answer().isMissing() && answer().getMissing().size() > 0) {
      co_yield AskAbout(build, [&](auto request) {
        auto offered = request.initBucket().initOffer(1)[0];
        offered.setDigest(name);
        offered.setSize(chunk.size());
      });
      if (was_refused()) break;
      if (const std::string url = AsString(answer().getLinks()[0].getUrl());
          !url.empty() && random_() % 4 > 0) {
        bucket_.objects[url] = chunk;
        co_yield AskAbout(build,
                          [&](auto request) { request.initBucket().initConfirm(1).set(0, name); });
      } else {
        co_yield AskAbout(build, [&](auto request) { request.setUpload(AsData(chunk)); });
      }
    }
  }

  Task Download(std::string build, std::string chunk, bool must_be_there) {
    const Digest digest = DigestOf(chunk);
    const capnp::Data::Reader name = AsData(digest.view());
    const bool is_direct = random_() % 2 == 0;
    co_yield AskAbout(build, [&](auto request) {
      is_direct ? request.initBucket().initLocate(1).set(0, name) : request.setDownload(name);
    });
    if (!must_be_there && was_refused()) co_return;
    CheckAnswered();
    if (!is_direct)
      co_return Check(AsView(answer().getChunk()) == chunk, "a chunk has other bytes");
    const auto object = bucket_.objects.find(AsString(answer().getLinks()[0].getUrl()));
    Check(object == bucket_.objects.end() ? !must_be_there : object->second == chunk,
          "a link is wrong");
  }

  Task Submit(std::string model) {
    const std::string id = Cat(peer_.name(), "-", ++builds_);
    co_yield peer_.Ask(rig::About(id, rig::Opening(1)));
    co_yield Upload(id, model);
    if (!was_refused()) co_yield peer_.Ask(rig::About(id, rig::Adding(0, model, model)));
    if (!was_refused()) co_yield peer_.Ask(rig::About(id, [](auto call) { call.setCommit(); }));
    if (answer().isUnknownBuild()) co_return;
    CheckAnswered();
    promises_.builds[id] = model;
    own_.push_back(id);
  }

  Task Forget() {
    if (own_.empty()) co_return;
    const std::string id = own_.front();
    own_.pop_front();
    co_yield peer_.Ask(rig::About(id, [](auto call) { call.initWatch(); }));
    CheckAnswered();
    promises_.builds.erase(id);
    co_yield peer_.Ask(rig::About(id, [](auto call) { call.setForget(); }));
  }

  Task AwaitBuild(std::string id, std::string model) {
    do {
      co_yield peer_.Ask(rig::About(id, [](auto call) { call.setFetch(0); }));
      CheckAnswered();
    } while (answer().getFetched().getArtifact().size() == 0);
    std::string manifest = model;
    for (char& kernel : manifest) kernel += 'A' - 'a';
    Check(AsView(answer().getFetched().getArtifact()) == manifest, "a build has another result");
    co_yield Download(id, model, true);
  }

  Task Collect() {
    co_yield peer_.Ask(rig::AsAdmin([](auto request) { request.initCollect().setLimit(0); }));
    CheckAnswered();
  }

  Task Change(std::string tag, TagOperation operation, RegistryFill fill) {
    operation.began = ++promises_.clock;
    co_yield peer_.Ask(rig::ToRegistry(tag, fill));
    operation.ended = ++promises_.clock;
    operation.succeeded = !was_refused();
    promises_.tags[tag].push_back(std::move(operation));
  }

  // After a change of leader a collection may take the upload, and the tag then stays as it is.
  Task Publish(std::string tag, std::string bundle) {
    const Digest digest = DigestOf(bundle);
    promises_.bundles[std::string(digest.view())] = bundle;
    co_yield Upload("", bundle);
    CheckAnswered();
    co_yield peer_.Ask(rig::ToRegistry("", [&](schema::RegistryRequest::Builder request) {
      auto record = request.initAdd();
      record.setDigest(AsData(digest.view()));
      record.setSourceDigest(record.getDigest());
      record.setTarget("t");
      record.initChunks(1)[0].setDigest(record.getDigest());
    }));
    if (was_refused()) co_return;
    TagOperation move{Kind::kMove};
    move.versions.push_back(bundle);
    co_yield Change(tag, std::move(move),
                    [&](auto request) { request.initPoint(1).set(0, AsData(digest.view())); });
  }

  Task Read(std::string tag, bool is_alone) {
    TagOperation read{Kind::kRead, ++promises_.clock};
    co_yield peer_.Ask(rig::ToRegistry(tag, [](auto request) { request.setList(""); }));
    CheckAnswered();
    read.ended = ++promises_.clock;
    for (const auto found : answer().getTags()) {
      for (const auto version : found.getVersions())
        read.versions.push_back(
            promises_.bundles.at(std::string(AsView(version.getBundles()[0].getDigest()))));
    }
    promises_.tags[tag].push_back(read);
    if (!is_alone) read.versions.resize(std::min<size_t>(read.versions.size(), 1));
    for (const std::string& bundle : read.versions) {
      co_yield peer_.Ask(rig::ToRegistry(
          "", [&](auto request) { request.setDescribe(AsData(DigestOf(bundle).view())); }));
      if (is_alone) CheckAnswered();
      co_yield Download("", bundle, is_alone);
    }
  }

  Peer& peer_;
  BucketState& bucket_;
  Promises& promises_;
  std::mt19937_64 random_;
  int builds_ = 0;
  std::deque<std::string> own_;
};

}  // namespace kiln::coordinator::failover
