// Tests a whole coordinator and its store, without sockets. A model is a word here, and each of its
// letters is a kernel.

#include "coordinator/coordinator.h"

#include <gmock/gmock.h>

#include "artifacts/store/failing_disk.h"
#include "protocol/schema/jobs.capnp.h"
#include "protocol/schema/keys.h"

namespace kiln::coordinator {
namespace {

using protocol::NameOf;
using protocol::Peer;
using protocol::UnknownBuild;

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using schema::Role;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using Answer = Parsed<schema::FromCoordinator>;
using Filler = std::function<void(schema::ToCoordinator::Builder)>;
using Call = schema::BuildRequest::Builder;

Filler About(const std::string& id, const std::function<void(Call)>& fill) {
  return [=](schema::ToCoordinator::Builder message) {
    message.initBuild().setId(id);
    fill(message.getBuild());
  };
}

Filler AsAdmin(const std::function<void(schema::AdminRequest::Builder)>& fill) {
  return [=](schema::ToCoordinator::Builder message) { fill(message.initAdmin()); };
}

Filler Heartbeat(const std::string& compiler = "c") {
  return [=](schema::ToCoordinator::Builder message) {
    auto capabilities = message.initHeartbeat().initCapabilities();
    capabilities.setCompiler(compiler);
    capabilities.initTargets(1).set(0, "t");
  };
}

std::string WeightsOf(const std::string& model) { return model + std::string(40'000, 'w'); }

// Does a job as a fake worker. Compiling the kernel x fails with an internal error.
protocol::Outcome Do(schema::JobKind kind, std::string_view input) {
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
  explicit Rig(const artifacts::DatabaseOptions& database = {})
      : settings_{.keep = 1h, .database = database, .clock = [this] { return now; }} {
    fs::create_directories(folder);
    Restart();
  }
  ~Rig() {
    coordinator_.reset();
    fs::remove_all(folder);
  }

  void Stop() { coordinator_.reset(); }
  void Restart() {
    Stop();
    jobs_.clear();
    coordinator_ = std::make_unique<Coordinator>(
        folder, settings_, [this](const std::string& peer, std::string message) {
          const Answer parsed(message);
          if (parsed->isJob()) jobs_.emplace_back(peer, message);
          if (parsed->getCall() != 0) answer_ = std::move(message);
          return true;
        });
  }

  void Tick(std::chrono::seconds time) {
    for (auto end = now + time; now < end; now += Coordinator::kTickInterval) coordinator_->Tick();
  }

  Answer Ask(const Peer& peer, const Filler& fill) {
    Draft<schema::ToCoordinator> message;
    message->setCall(1);
    fill(*message);
    coordinator_->Receive({peer, message.Bytes()});
    Answer answer(answer_);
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
                           [&](Call call) {
                             call.initMissing(1).set(0, AsData(DigestOf(chunk).view()));
                           }))
               ->getMissing()
               .size() > 0;
  }

  void Open(const Peer& peer, const std::string& id, size_t size) {
    Ask(peer, About(id, [&](Call call) {
          call.initOpen().setCompiler("c");
          call.getOpen().setSize(size);
          call.getOpen().setKept(true);
        }));
  }

  void Add(const Peer& peer, const std::string& id, uint32_t index, const std::string& model) {
    Ask(peer, About(id, [&](Call call) {
          auto add = call.initAdd();
          add.setIndex(index);
          add.initLabel().setTarget("t");
          add.getLabel().setBundle(model);
          add.initWeights().initWeights(1)[0].initChunks(1).set(
              0, AsData(DigestOf(WeightsOf(model)).view()));
          Draft<schema::PlanJob> job;
          job->setModel(AsData(model));
          add.setJob(AsData(job.Bytes()));
        }));
  }

  void Submit(const Peer& peer, const std::string& id, const std::vector<std::string>& models) {
    Open(peer, id, models.size());
    for (uint32_t index = 0; const std::string& model : models) {
      if (Lacks(peer, id, WeightsOf(model)))
        Ask(peer, About(id, [&](Call call) { call.setUpload(AsData(WeightsOf(model))); }));
      Add(peer, id, index++, model);
    }
    Ask(peer, About(id, [](Call call) { call.setCommit(); }));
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
    return Ask(peer, About(id, [](Call call) { call.initWatch(); }));
  }

  // Returns the manifest or the error of each model, or an empty string for one that has not ended.
  std::vector<std::string> Results(const Peer& peer, const std::string& id) {
    const Answer watched = Watch(peer, id);
    std::vector<std::string> results(watched->getProgress().getStatus().getSettings().getSize());
    for (const auto result : watched->getProgress().getResults()) {
      const Answer fetched =
          Ask(peer, About(id, [&](Call call) { call.setFetch(result.getIndex()); }));
      results[result.getIndex()] = result.hasFailure()
                                       ? AsString(result.getFailure().getMessage())
                                       : AsView(fetched->getFetched().getArtifact());
    }
    return results;
  }

  size_t Faults() {
    return Ask(local, AsAdmin([](auto request) { request.initVerify(0); }))
        ->getVerified()
        .getFaults()
        .size();
  }

  const fs::path folder = fs::path(testing::TempDir()) / RandomName();
  const Peer local{"0client", Peer::Proof::kFolder};
  WallTime now = 1h;

 private:
  CoordinatorSettings settings_;
  std::unique_ptr<Coordinator> coordinator_;
  std::string answer_;
  std::deque<std::pair<std::string, std::string>> jobs_;
  int workers_ = 0;
};

class Coordinating : public testing::Test, public Rig {};

TEST_F(Coordinating, TeamsShareKernelsInFlightAndInTheStore) {
  const Peer one = NewKey("one", Role::SUBMITTER, "one");
  const Peer two = NewKey("two", Role::SUBMITTER, "two");
  Submit(one, "first", {"abc", "axe"});
  Submit(two, "second", {"cab", "abc"});
  EXPECT_THAT(Work(), testing::AnyOf("abcx", "abcex"));
  EXPECT_THAT(Results(one, "first"), ElementsAre("ABC", HasSubstr("internal error: x")));
  EXPECT_THAT(Results(two, "second"), ElementsAre("CAB", "ABC"));
  Submit(two, "third", {"bad"});
  EXPECT_EQ(Work(), "d");
}

TEST_F(Coordinating, ResumesAfterARestartAtAnyPoint) {
  for (int jobs = 0; jobs < 11; ++jobs) {
    Rig rig;
    rig.Submit(local, "b", {"abc", "cde", "e"});
    const std::string before = rig.Work(jobs);
    rig.Restart();
    EXPECT_EQ(before.size() + rig.Work().size(), 5);
    EXPECT_THAT(rig.Results(local, "b"), ElementsAre("ABC", "CDE", "E"));
  }
}

// The client retries until its build is committed. From then on, the coordinator must recover by
// itself.
TEST_F(Coordinating, FailingEachWriteInTurnLosesNothing) {
  for (const int64_t run : {1, 1000}) {
    int64_t write = 0;
    for (bool failed = true; failed; ++write) {
      SCOPED_TRACE(Cat(run, " writes fail after ", write));
      artifacts::FailingDisk disk;
      Rig rig(disk.options());
      disk.Fail(write, run);
      try {
        rig.Submit(local, "b", {"abc", "cde", "ea"});
      } catch (const Error& error) {
        ASSERT_EQ(error.kind(), ErrorKind::kTransient) << error.what();
        disk.Fail(0, 0);
        rig.Submit(local, "b", {"abc", "cde", "ea"});
      }
      rig.Work();
      disk.Fail(0, 0);
      failed = disk.has_failed();
      if (write % 2 == 0) rig.Restart();
      rig.Tick(3s);
      rig.Work();
      ASSERT_THAT(rig.Results(local, "b"), ElementsAre("ABC", "CDE", "EA"));
      rig.Restart();
      ASSERT_EQ(rig.Faults(), 0);
      ASSERT_THAT(rig.Results(local, "b"), ElementsAre("ABC", "CDE", "EA"));
    }
    EXPECT_GT(write, 20);
  }
}

TEST_F(Coordinating, RebuildsWhatIsCorrupt) {
  Submit(local, "b", {"ab"});
  Work();
  Stop();
  artifacts::Store(folder / "db")
      .database()
      .Write({{Cat("b", DigestOf("AB").view()), "junk"}, {Cat("b", DigestOf("B").view()), "junk"}});
  Restart();
  EXPECT_THAT(Results(local, "b"), ElementsAre(""));
  EXPECT_EQ(Work(), "b");
  EXPECT_THAT(Results(local, "b"), ElementsAre("AB"));
}

TEST_F(Coordinating, KeepsAFinishedBuildWholeForItsTimeAndNoLonger) {
  const auto collect = [&] { Ask(local, AsAdmin([](auto request) { request.initCollect(); })); };
  const auto entries = [&] {
    return Ask(local, AsAdmin([](auto request) { request.setStats(); }))
        ->getStats()
        .getTotal()
        .getEntries();
  };
  Submit(local, "b", {"ab"});
  Work(2);
  collect();
  EXPECT_EQ(Work().size(), 1);
  now += 59min;
  Tick(1s);
  collect();
  EXPECT_EQ(entries(), 6);  // A job, a weight list, a chunk, two kernels and a manifest.
  now += 1min;
  Tick(1s);
  EXPECT_THROW(Watch(local, "b"), UnknownBuild);
  collect();
  EXPECT_EQ(entries(), 0);
}

TEST_F(Coordinating, AQuotaRefusesOnlyWhenKeptBuildsFillIt) {
  const Peer team = NewKey("k", Role::SUBMITTER, "small");
  Ask(local, AsAdmin([](auto request) {
        request.initLimit().setTeam("small");
        request.getLimit().setBytes(60'000);
      }));
  Submit(team, "first", {"a"});
  EXPECT_THAT([&] { Submit(team, "second", {"b"}); },
              testing::ThrowsMessage<Error>(HasSubstr("the quota of team small")));
  Submit(local, "other", {"b", "c"});
  Ask(team, About("first", [](Call call) { call.setForget(); }));
  Submit(team, "second", {"b"});
  Work();
  EXPECT_THAT(Results(team, "second"), ElementsAre("B"));
}

TEST_F(Coordinating, CancellingLeavesOtherBuildsTheirJobs) {
  Submit(local, "cancelled", {"ab", "c"});
  Submit(local, "other", {"ab"});
  Ask(local, About("cancelled", [](Call call) { call.setCancel(); }));
  Restart();
  EXPECT_EQ(Work(), "ab");
  EXPECT_THAT(Results(local, "cancelled"), testing::Each("the build was cancelled"));
}

TEST_F(Coordinating, SaysSoWhenNoWorkerMatches) {
  Ask({"0old", Peer::Proof::kFolder}, Heartbeat("old"));
  Submit(local, "b", {"a"});
  EXPECT_EQ(AsString(Watch(local, "b")->getProgress().getStatus().getObstacle()),
            "no worker has the compiler c with the target t; the workers have old");
}

TEST_F(Coordinating, PurgingAWorkerBuildsItsWorkAgain) {
  Submit(local, "first", {"ab"});
  Work(NewKey("bad", Role::WORKER));
  Submit(local, "second", {"bc", "c"});
  Work();
  Ask(local, AsAdmin([](auto request) { request.setPurge("bad"); }));
  EXPECT_THAT(Results(local, "second"), ElementsAre("", "C"));
  EXPECT_EQ(Work(), "ab");
  EXPECT_THAT(Results(local, "second"), ElementsAre("BC", "C"));
}

TEST_F(Coordinating, ATeamSeesNothingOfAnotherEvenKnowingDigests) {
  const Peer owner = NewKey("owner", Role::SUBMITTER, "owner");
  const Peer other = NewKey("other", Role::SUBMITTER, "other");
  Submit(owner, "secret", {"ab"});
  Work();
  EXPECT_THROW(Watch(other, "secret"), UnknownBuild);
  EXPECT_EQ(
      Ask(other, [](auto message) { message.setOverview(); })->getOverview().getBuilds().size(), 0);
  EXPECT_THAT(RefusalOf(other, [](auto message) { message.setTeam("owner"); }),
              HasSubstr("is for the team other alone"));

  Open(other, "own", 1);
  EXPECT_TRUE(Lacks(other, "own", WeightsOf("ab")));
  EXPECT_THROW(Add(other, "own", 0, "ab"), Error);
  const Digest digest = DigestOf(WeightsOf("ab"));
  for (const Digest& known : {digest, protocol::UploadKey("owner", digest)})
    EXPECT_THAT(
        RefusalOf(other, About("own", [&](Call call) { call.setDownload(AsData(known.view())); })),
        HasSubstr("does not have"));
  EXPECT_THAT(
      RefusalOf(other, About("own", [](Call call) { call.initAgain().setBuild("secret"); })),
      HasSubstr("there is no build"));
  Submit(other, "own", {"ab"});
  EXPECT_THAT(Results(other, "own"), ElementsAre(""))
      << "a manifest at once would show that the owner has this model";
  EXPECT_THAT(Work(), IsEmpty());
}

TEST_F(Coordinating, EachRoleMayDoOnlyItsOwnPart) {
  std::map<Role, std::vector<Filler>> needed;
  needed[Role::READER] = {[](auto message) { message.setOverview(); },
                          About("b", [](Call call) { call.initWatch(); }),
                          About("b", [](Call call) { call.setFetch(0); }),
                          About("b", [](Call call) { call.setLabels(0); }),
                          About("b", [](Call call) { call.initDownload(32); })};
  needed[Role::SUBMITTER] = {About("b", [](Call call) { call.initOpen(); }),
                             About("b", [](Call call) { call.initMissing(0); }),
                             About("b", [](Call call) { call.initUpload(1); }),
                             About("b", [](Call call) { call.initAdd(); }),
                             About("b", [](Call call) { call.initAgain(); }),
                             About("b", [](Call call) { call.setCommit(); }),
                             About("b", [](Call call) { call.setCancel(); }),
                             About("b", [](Call call) { call.setForget(); })};
  needed[Role::WORKER] = {Heartbeat(), [](auto message) { message.initFinished(); },
                          [](auto message) { message.initWorkerLost(); }};
  needed[Role::ADMIN] = {AsAdmin([](auto call) { call.setStats(); }),
                         AsAdmin([](auto call) { call.initVerify(0); }),
                         AsAdmin([](auto call) { call.initCollect(); }),
                         AsAdmin([](auto call) { call.initLimit(); }),
                         AsAdmin([](auto call) { call.setPurge("k"); }),
                         AsAdmin([](auto call) { call.setSnapshot(); }),
                         AsAdmin([](auto call) { call.initAddKey(); }),
                         AsAdmin([](auto call) { call.setListKeys(); }),
                         AsAdmin([](auto call) { call.setRevokeKey("k"); })};
  const std::map<Role, std::set<Role>> allowed = {
      {Role::READER, {Role::READER}},
      {Role::SUBMITTER, {Role::READER, Role::SUBMITTER}},
      {Role::WORKER, {Role::WORKER}},
      {Role::ADMIN, {Role::READER, Role::SUBMITTER, Role::WORKER, Role::ADMIN}}};
  const Peer unknown{"1unknown", Peer::Proof::kKey, protocol::NewKeyPair().public_key};
  const Peer revoked = NewKey("revoked", Role::ADMIN);
  Ask(local, AsAdmin([](auto request) { request.setRevokeKey("revoked"); }));
  Restart();
  for (const auto& [held, covered] : allowed) {
    const Peer peer = NewKey(NameOf(held), held);
    for (const auto& [role, requests] : needed) {
      for (const Filler& request : requests) {
        EXPECT_EQ(RefusalOf(peer, request).find("needs the role") == std::string::npos,
                  covered.contains(role))
            << NameOf(held) << " as " << NameOf(role);
        for (const Peer& stranger : {unknown, revoked})
          EXPECT_THAT(RefusalOf(stranger, request), HasSubstr("refused the key"));
      }
    }
  }
}

TEST_F(Coordinating, AWorkerCannotSpeakForOneWithAnotherKey) {
  const Peer holder = NewKey("holder", Role::WORKER);
  Peer other = NewKey("other", Role::WORKER);
  Ask(holder, Heartbeat());
  other.name = holder.name;
  EXPECT_THAT(RefusalOf(other, [](auto message) { message.initFinished(); }),
              HasSubstr("another key"));
}

}  // namespace
}  // namespace kiln::coordinator
