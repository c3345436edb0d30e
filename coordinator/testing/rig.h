#pragma once

// A whole coordinator and its store for tests, without sockets. A model is a word here, and each of
// its letters is a kernel.

#include <gtest/gtest.h>

#include <deque>
#include <random>
#include <semaphore>
#include <set>

#include "coordinator/coordinator.h"
#include "protocol/schema/jobs.capnp.h"

namespace kiln::coordinator::rig {

using protocol::Peer;
using protocol::UnknownBuild;

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using schema::Role;
using Answer = Parsed<schema::FromCoordinator>;
using Filler = std::function<void(schema::ToCoordinator::Builder)>;
using BuildCall = schema::BuildRequest::Builder;

inline Filler About(const std::string& id, const std::function<void(BuildCall)>& fill) {
  return [=](schema::ToCoordinator::Builder message) {
    message.initBuild().setId(id);
    fill(message.getBuild());
  };
}

inline Filler AsAdmin(const std::function<void(schema::AdminRequest::Builder)>& fill) {
  return [=](schema::ToCoordinator::Builder message) { fill(message.initAdmin()); };
}

inline Filler ToRegistry(const std::string& tag,
                         const std::function<void(schema::RegistryRequest::Builder)>& fill) {
  return [=](schema::ToCoordinator::Builder message) {
    message.initRegistry().setTag(tag);
    message.getRegistry().setChange(RandomId());
    fill(message.getRegistry());
  };
}

inline std::string Noise(size_t size, unsigned seed) {
  std::string bytes(size, '\0');
  std::ranges::generate(bytes, std::mt19937(seed));
  return bytes;
}

inline Filler Heartbeat(const std::string& compiler = "c") {
  return [=](schema::ToCoordinator::Builder message) {
    auto capabilities = message.initHeartbeat().initCapabilities();
    capabilities.setCompiler(compiler);
    capabilities.initTargets(1).set(0, "t");
  };
}

inline std::string WeightsOf(const std::string& model) { return model + std::string(40'000, 'w'); }

inline std::function<void(BuildCall)> Opening(size_t size) {
  return [=](BuildCall call) {
    call.initOpen().setCompiler("c");
    call.getOpen().setSize(size);
    call.getOpen().setKept(true);
  };
}

inline std::function<void(BuildCall)> Adding(uint32_t index, const std::string& model,
                                             const std::string& weights) {
  return [=](BuildCall call) {
    auto add = call.initAdd();
    add.setIndex(index);
    add.initLabel().setTarget("t");
    add.getLabel().setBundle(model);
    add.initWeights().initWeights(1)[0].initChunks(1).set(0, AsData(DigestOf(weights).view()));
    Draft<schema::PlanJob> job;
    job->setModel(AsData(model));
    add.setJob(AsData(job.Bytes()));
  };
}

// Does a job as a fake worker. Compiling the kernel x fails with an internal error.
inline protocol::Outcome Do(schema::JobKind kind, std::string_view input) {
  if (kind == schema::JobKind::COMPILE)
    return input == "x" ? protocol::Outcome(Internal("x"))
                        : std::string(1, static_cast<char>(input[0] - 'a' + 'A'));
  if (kind == schema::JobKind::LINK) {
    std::string manifest;
    for (const Parsed<schema::LinkJob> link(input); const auto kernel : link->getKernels())
      manifest += AsView(kernel);
    return manifest;
  }
  const Parsed<schema::PlanJob> job(input);
  Draft<schema::Plan> plan;
  auto kernels = plan->initKernels(job->getModel().size());
  for (uint32_t i = 0; i < kernels.size(); ++i) kernels.set(i, job->getModel().slice(i, i + 1));
  return plan.Bytes();
}

class Rig {
 public:
  // With `original`, the store is a copy of that folder.
  explicit Rig(const artifacts::StoreOptions& options = {}, const fs::path& original = {},
               const std::function<void(const fs::path&)>& tamper = nullptr)
      : settings_{.keep = 1h, .store = options, .clock = [this] { return now; }} {
    fs::create_directories(folder);
    if (!original.empty()) fs::copy(original, folder, fs::copy_options::recursive);
    if (tamper) tamper(folder);
    Restart();
  }
  ~Rig() {
    Stop();
    fs::remove_all(folder);
  }

  void Stop() {
    coordinator_.reset();
    store_.reset();
  }
  void Restart() {
    Stop();
    jobs_.clear();
    store_ = std::make_unique<artifacts::Store>(folder, settings_.store, settings_.clock);
    coordinator_ = std::make_unique<Coordinator>(
        *store_, settings_,
        [this](const std::string& peer, std::string message) {
          if (disconnected.contains(peer)) return false;
          const Answer parsed(message);
          if (parsed->isJob()) jobs_.emplace_back(peer, message);
          if (parsed->getCall() != 0) answers_[parsed->getCall()] = std::move(message);
          return true;
        },
        [this] { posted_.release(); });
  }

  // Runs one slice of the work in the background, or waits for one to be ready.
  void Step() {
    if (!coordinator_->has_slices()) posted_.acquire();
    coordinator_->DrainMailbox();
    coordinator_->Step();
  }
  void Settle() {
    while (!coordinator_->idle()) Step();
  }

  void Tick(std::chrono::milliseconds time) {
    for (auto end = now + time; now < end; now += Coordinator::kTickInterval) {
      coordinator_->Tick();
      Settle();
    }
  }

  // Sends a request without running anything in the background, and returns its number.
  uint64_t Post(const Peer& peer, const Filler& fill) {
    Draft<schema::ToCoordinator> message;
    message->setCall(++calls_);
    fill(*message);
    coordinator_->Receive({peer, message.Bytes()});
    return calls_;
  }
  bool IsAnswered(uint64_t call) const { return answers_.contains(call); }

  Answer Ask(const Peer& peer, const Filler& fill) {
    const uint64_t call = Post(peer, fill);
    Settle();
    Answer answer(answers_.at(call));
    answers_.erase(call);
    if (answer->isFailure()) throw protocol::ReadFailure(answer->getFailure());
    if (answer->isUnknownBuild()) throw UnknownBuild(AsString(answer->getUnknownBuild()));
    return answer;
  }

  std::string RefusalOf(const Peer& peer, const Filler& fill) try {
    Ask(peer, fill);
    return "";
  } catch (const Error& error) {
    return error.what();
  }

  Peer NewKey(const std::string& name, Role role,
              const std::string& team = protocol::kDefaultTeam) {
    Peer peer{"1" + name, Peer::Proof::kKey, protocol::NewKeyPair().public_key};
    Ask(local, AsAdmin([&](auto request) {
          auto key = request.initAddKey();
          key.setName(name);
          key.setRole(role);
          key.setTeam(team);
          key.setPublicKey(peer.public_key);
        }));
    return peer;
  }

  bool Lacks(const Peer& peer, const std::string& id, const std::string& chunk) {
    return Ask(peer, About(id,
                           [&](BuildCall call) {
                             call.initMissing(1).set(0, AsData(DigestOf(chunk).view()));
                           }))
               ->getMissing()
               .size() > 0;
  }

  void Open(const Peer& peer, const std::string& id, size_t size) {
    Ask(peer, About(id, Opening(size)));
  }

  void Add(const Peer& peer, const std::string& id, uint32_t index, const std::string& model) {
    Ask(peer, About(id, Adding(index, model, WeightsOf(model))));
  }

  void Submit(const Peer& peer, const std::string& id, const std::vector<std::string>& models) {
    Open(peer, id, models.size());
    for (uint32_t index = 0; const std::string& model : models) {
      if (Lacks(peer, id, WeightsOf(model)))
        Ask(peer, About(id, [&](BuildCall call) { call.setUpload(AsData(WeightsOf(model))); }));
      Add(peer, id, index++, model);
    }
    Ask(peer, About(id, [](BuildCall call) { call.setCommit(); }));
  }

  // Acts as a worker for at most `most` jobs, and returns the kernels that it compiled, sorted.
  std::string Work(const Peer& worker, int most = 1000) {
    std::string compiled;
    for (Ask(worker, Heartbeat()); !jobs_.empty() && most-- > 0;) {
      const Answer message(jobs_.front().second);
      jobs_.pop_front();
      const auto job = message->getJob();
      if (job.getKind() == schema::JobKind::COMPILE) compiled += AsView(job.getInput());
      Ask(worker, [&](schema::ToCoordinator::Builder out) {
        out.initFinished().setLease(job.getLease());
        protocol::WriteOutcome(Do(job.getKind(), AsView(job.getInput())),
                               out.getFinished().initOutcome());
      });
    }
    Ask(worker, [&](schema::ToCoordinator::Builder out) {
      out.initWorkerLost().setWorker(worker.name.substr(1));
    });
    jobs_.clear();
    std::ranges::sort(compiled);
    return compiled;
  }
  std::string Work(int most = 1000) {
    return Work({Cat("0worker", ++workers_), Peer::Proof::kFolder}, most);
  }

  Answer Watch(const Peer& peer, const std::string& id) {
    return Ask(peer, About(id, [](BuildCall call) { call.initWatch(); }));
  }

  // Returns the manifest or the error of each model, or an empty string for one that has not ended.
  std::vector<std::string> Results(const Peer& peer, const std::string& id) {
    const Answer watched = Watch(peer, id);
    std::vector<std::string> results(watched->getProgress().getStatus().getSettings().getSize());
    for (const auto result : watched->getProgress().getResults()) {
      const Answer fetched =
          Ask(peer, About(id, [&](BuildCall call) { call.setFetch(result.getIndex()); }));
      results[result.getIndex()] = result.hasFailure()
                                       ? AsString(result.getFailure().getMessage())
                                       : AsView(fetched->getFetched().getArtifact());
    }
    return results;
  }

  // Publishes a bundle whose chunks have 30,000 bytes. Like a client of release 0.1, it does not
  // say how much is to come.
  void Publish(const Peer& peer, const std::string& tag, const std::string& bundle) {
    constexpr size_t kChunk = 30'000;
    Draft<schema::Published> record;
    record->setDigest(AsData(DigestOf(bundle).view()));
    record->setSourceDigest(record->getDigest());
    record->setTarget("t");
    auto chunks = record->initChunks((bundle.size() + kChunk - 1) / kChunk);
    for (uint32_t i = 0; i < chunks.size(); ++i) {
      const std::string chunk = bundle.substr(i * kChunk, kChunk);
      chunks[i].setDigest(AsData(DigestOf(chunk).view()));
      const auto ask = [&](auto request) { request.initMissing(1).set(0, chunks[i].getDigest()); };
      if (Ask(peer, ToRegistry("", ask))->getMissing().size() > 0)
        Ask(peer, ToRegistry("", [&](auto request) { request.setUpload(AsData(chunk)); }));
    }
    Ask(peer, ToRegistry("", [&](auto request) { request.setAdd(*record); }));
    Ask(peer,
        ToRegistry(tag, [&](auto request) { request.initPoint(1).set(0, record->getDigest()); }));
  }

  // Returns the tag's bundle, or nothing if there is no such tag.
  std::optional<std::string> Fetch(const Peer& peer, const std::string& tag) {
    const Answer tags = Ask(peer, ToRegistry(tag, [](auto request) { request.setList(""); }));
    if (tags->getTags().size() == 0) return std::nullopt;
    const auto digest = tags->getTags()[0].getVersions()[0].getBundles()[0].getDigest();
    const Answer list = Ask(peer, ToRegistry("", [&](auto call) { call.setDescribe(digest); }));
    std::string bundle;
    for (const auto chunk : list->getPublished().getChunks()) {
      const auto ask = [&](auto request) { request.setDownload(chunk.getDigest()); };
      bundle += AsView(Ask(peer, ToRegistry("", ask))->getChunk());
    }
    return bundle;
  }

  // Returns the faults that a verification reports, a line for each.
  std::string Faults() {
    const Answer answer = Ask(local, AsAdmin([](auto request) { request.initVerify(0); }));
    std::string faults;
    for (const auto fault : answer->getVerified().getFaults()) faults += AsString(fault) + "\n";
    return faults;
  }

  void Collect(uint64_t limit = 0) {
    Ask(local, AsAdmin([&](auto request) { request.initCollect().setLimit(limit); }));
  }
  void SetLimit(const std::string& team, uint64_t bytes) {
    Ask(local, AsAdmin([&](auto request) {
          request.initLimit().setTeam(team);
          request.getLimit().setBytes(bytes);
        }));
  }
  Metrics metrics() { return coordinator_->metrics(); }

  const fs::path folder = fs::path(testing::TempDir()) / RandomName();
  const Peer local{"0client", Peer::Proof::kFolder};
  WallTime now = 1h;
  std::set<std::string> disconnected;  // The names of the peers that nothing can be sent to.

 private:
  CoordinatorSettings settings_;
  std::counting_semaphore<> posted_{0};
  std::unique_ptr<artifacts::Store> store_;
  std::unique_ptr<Coordinator> coordinator_;
  uint64_t calls_ = 0;
  std::map<uint64_t, std::string> answers_;
  std::deque<std::pair<std::string, std::string>> jobs_;
  int workers_ = 0;
};

}  // namespace kiln::coordinator::rig
