// Tests a whole coordinator and its store, without sockets.

#include <gmock/gmock.h>

#include "artifacts/store/failing_disk.h"
#include "coordinator/testing/rig.h"
#include "protocol/schema/keys.h"

namespace kiln::coordinator::rig {
namespace {

using protocol::NameOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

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
      ASSERT_EQ(rig.Faults(), "");
      ASSERT_THAT(rig.Results(local, "b"), ElementsAre("ABC", "CDE", "EA"));
    }
    EXPECT_GT(write, 20);
  }
}

TEST_F(Coordinating, RebuildsWhatIsCorrupt) {
  Submit(local, "b", {"ab"});
  Work();
  Stop();
  artifacts::Store(folder).WithDatabase([](artifacts::Database& database) {
    for (const char* content : {"AB", "B"})
      database.Write({{artifacts::ContentRow(DigestOf(content)), "junk"}});
  });
  Restart();
  EXPECT_THAT(Results(local, "b"), ElementsAre(""));
  EXPECT_EQ(Work(), "b");
  EXPECT_THAT(Results(local, "b"), ElementsAre("AB"));
}

TEST_F(Coordinating, KeepsAFinishedBuildWholeForItsTimeAndNoLonger) {
  Submit(local, "b", {"ab"});
  Work(2);
  Collect();
  EXPECT_EQ(Work().size(), 1);
  Tick(59min);
  Collect();
  EXPECT_EQ(metrics().store_entries,
            6);  // A job, a weight list, a chunk, two kernels and a manifest.
  Tick(1min);
  EXPECT_THROW(Watch(local, "b"), UnknownBuild);
  Collect();
  EXPECT_EQ(metrics().store_entries, 0);
}

TEST_F(Coordinating, AQuotaRefusesOnlyWhenKeptBuildsFillIt) {
  const Peer team = NewKey("k", Role::SUBMITTER, "small");
  SetLimit("small", 60'000);
  Submit(team, "first", {"a"});
  EXPECT_THAT([&] { Submit(team, "second", {"b"}); },
              testing::ThrowsMessage<Error>(HasSubstr("the quota of team small")));
  Submit(local, "other", {"b", "c"});
  Ask(team, About("first", [](BuildCall call) { call.setForget(); }));
  Submit(team, "second", {"b"});
  Work();
  EXPECT_THAT(Results(team, "second"), ElementsAre("B"));
}

TEST_F(Coordinating, AClockThatJumpsForgetsNoBuild) {
  Submit(local, "b", {"a"});
  Work();
  for (const auto jump :
       {std::chrono::years(10), std::chrono::years(-10), std::chrono::years(10)}) {
    now += jump;
    Tick(1s);
    ASSERT_THAT(Results(local, "b"), ElementsAre("A"));
  }
  Stop();
  now += std::chrono::years(10);
  Restart();
  Tick(44min);
  EXPECT_THAT(Results(local, "b"), ElementsAre("A"));
  Tick(1min);
  EXPECT_THROW(Watch(local, "b"), UnknownBuild);
}

TEST_F(Coordinating, ARefusedUploadEvictsNothingAndLeavesNothing) {
  const Peer team = NewKey("k", Role::SUBMITTER, "other");
  Submit(local, "b", {"abc"});
  Work();
  Ask(local, About("b", [](BuildCall call) { call.setForget(); }));
  SetLimit("", 200'000);
  const uint64_t bytes = metrics().store_bytes;
  const auto is_refused = testing::ThrowsMessage<Error>(HasSubstr("the store's size limit"));
  EXPECT_THAT([&] { Publish(team, "m:big", Noise(250'000, 1)); }, is_refused);
  EXPECT_THAT([&] { Submit(team, "big", {"d", "e", "f", "g", "h", "i"}); }, is_refused);
  Tick(1s);
  Ask(team, About("big", [](BuildCall call) { call.setForget(); }));
  Tick(1s);
  EXPECT_EQ(metrics().store_bytes, bytes);

  // What does fit has the oldest entries evicted, once it is tagged.
  Publish(team, "m:fits", Noise(190'000, 2));
  Tick(1s);
  EXPECT_LE(metrics().store_bytes, 200'000);
  EXPECT_EQ(Fetch(team, "m:fits"), Noise(190'000, 2));
}

TEST_F(Coordinating, AnUploadThatCannotFitIsRefusedBeforeItsFirstChunk) {
  SetLimit("default", 1000);
  EXPECT_THAT(RefusalOf(local, ToRegistry("",
                                          [](auto request) {
                                            request.initMissing(1).set(
                                                0, AsData(DigestOf("chunk").view()));
                                            request.initSizes(1).set(0, 1001);
                                          })),
              HasSubstr("the quota of team default"));
}

TEST_F(Coordinating, AnswersBetweenTheSlicesOfLongWork) {
  const std::vector<Filler> long_requests = {
      AsAdmin([](auto request) { request.initVerify(0); }),
      AsAdmin([](auto request) { request.setPurge("import"); }),
      AsAdmin([](auto request) { request.initCollect(); })};
  for (const Filler& request : long_requests) {
    Ask(local, AsAdmin([](auto admin) {
          for (auto entry : admin.initImport(3000)) {
            entry.setVersion(1);
            entry.setKey(AsData(DigestOf(RandomName()).view()));
            entry.setBytes(entry.getKey());
            entry.setSharing(schema::Sharing::CODE);
          }
        }));
    int slices = 0;
    for (const uint64_t call = Post(local, request); !IsAnswered(call); Step(), ++slices)
      ASSERT_TRUE(IsAnswered(Post(local, [](auto message) { message.setOverview(); })));
    EXPECT_GT(slices, 5);
  }
  EXPECT_EQ(metrics().store_entries, 0);
}

TEST_F(Coordinating, RemembersReferenceOutputsOfAnySize) {
  for (const size_t size : {100, 40'000, 3'000'000}) {
    const Digest run = DigestOf(Cat(size));
    const Filler recall = ToRegistry("", [&](auto call) { call.setRecall(AsData(run.view())); });
    EXPECT_EQ(Ask(local, recall)->getChunk().size(), 0);
    Ask(local, ToRegistry("", [&](auto call) {
          call.initRemember().setKey(AsData(run.view()));
          call.getRemember().setOutputs(AsData(Noise(size, 1)));
        }));
    Restart();
    EXPECT_TRUE(AsView(Ask(local, recall)->getChunk()) == Noise(size, 1));
  }
}

TEST_F(Coordinating, LogsWhoChangedTagsKeysAndLimits) {
  const Peer deployer = NewKey("deployer", Role::SUBMITTER);
  Publish(deployer, "m:prod", "one");
  Publish(local, "m:prod", "two");
  Ask(deployer, ToRegistry("m:prod", [](auto request) { request.setRollBack(); }));
  Ask(deployer, ToRegistry("m:prod", [](auto request) { request.setRemove(); }));
  SetLimit("", 5);
  Ask(local, AsAdmin([](auto request) { request.setRevokeKey("deployer"); }));
  Restart();
  std::vector<std::string> lines;
  for (const Answer log = Ask(local, AsAdmin([](auto request) { request.setListChanges(); }));
       const auto change : log->getChanges())
    lines.push_back(Cat(change.getBy().cStr(), ": ", change.getEvent().cStr(), " ",
                        change.getSubject().cStr()));
  EXPECT_THAT(lines, ElementsAre("local: key added deployer", "deployer: tag changed m:prod",
                                 "local: tag changed m:prod", "deployer: tag changed m:prod",
                                 "deployer: tag removed m:prod", "local: limit changed 5",
                                 "local: key revoked deployer"));
}

TEST_F(Coordinating, CancellingLeavesOtherBuildsTheirJobs) {
  Submit(local, "cancelled", {"ab", "c"});
  Submit(local, "other", {"ab"});
  Ask(local, About("cancelled", [](BuildCall call) { call.setCancel(); }));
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

TEST_F(Coordinating, APoolHasTimeToSayWhyAWorkerDiedSlowly) {
  for (const std::string cause : {"it took too much memory", ""}) {
    const std::string id = Cat("b", cause.size());
    Submit(local, id, {id});
    for (int attempt = 0; attempt < Scheduler::Limits().tries; ++attempt) {
      const std::string name = Cat(id, "worker", attempt);
      const Peer worker{"0" + name, Peer::Proof::kFolder};
      Ask(worker, Heartbeat());
      Tick(5s);
      disconnected.insert(worker.name);
      Tick(Coordinator::kTickInterval);
      if (!cause.empty()) {
        Ask({"0pool", Peer::Proof::kFolder}, [&](schema::ToCoordinator::Builder out) {
          out.initWorkerLost().setWorker(name);
          out.getWorkerLost().setCause(cause);
        });
      }
      Tick(Coordinator::kTickInterval);
    }
    EXPECT_THAT(Results(local, id),
                ElementsAre(HasSubstr(cause.empty() ? "its connection closed" : cause)));
  }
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
        RefusalOf(other,
                  About("own", [&](BuildCall call) { call.setDownload(AsData(known.view())); })),
        HasSubstr("does not have"));
  EXPECT_THAT(
      RefusalOf(other, About("own", [](BuildCall call) { call.initAgain().setBuild("secret"); })),
      HasSubstr("there is no build"));
  Submit(other, "own", {"ab"});
  EXPECT_THAT(Results(other, "own"), ElementsAre(""))
      << "a manifest at once would show that the owner has this model";
  EXPECT_THAT(Work(), IsEmpty());
}

TEST_F(Coordinating, EachRoleMayDoOnlyItsOwnPart) {
  std::map<Role, std::vector<Filler>> needed;
  needed[Role::READER] = {[](auto message) { message.setOverview(); },
                          About("b", [](BuildCall call) { call.initWatch(); }),
                          About("b", [](BuildCall call) { call.setFetch(0); }),
                          About("b", [](BuildCall call) { call.setLabels(0); }),
                          About("b", [](BuildCall call) { call.initDownload(32); }),
                          About("b", [](BuildCall call) { call.initDownloads(0); })};
  needed[Role::SUBMITTER] = {About("b", [](BuildCall call) { call.initOpen(); }),
                             About("b", [](BuildCall call) { call.initMissing(0); }),
                             About("b", [](BuildCall call) { call.initUpload(1); }),
                             About("b", [](BuildCall call) { call.initUploads(1); }),
                             About("b", [](BuildCall call) { call.initAdd(); }),
                             About("b", [](BuildCall call) { call.initAgain(); }),
                             About("b", [](BuildCall call) { call.setCommit(); }),
                             About("b", [](BuildCall call) { call.setCancel(); }),
                             About("b", [](BuildCall call) { call.setForget(); })};
  needed[Role::WORKER] = {Heartbeat(), [](auto message) { message.initFinished(); },
                          [](auto message) { message.initWorkerLost(); }};
  needed[Role::ADMIN] = {AsAdmin([](auto call) { call.setStats(); }),
                         AsAdmin([](auto call) { call.initVerify(0); }),
                         AsAdmin([](auto call) { call.initCollect(); }),
                         AsAdmin([](auto call) { call.initLimit(); }),
                         AsAdmin([](auto call) { call.setPurge("k"); }),
                         AsAdmin([](auto call) { call.setBeginBackup(); }),
                         AsAdmin([](auto call) { call.setEndBackup(); }),
                         AsAdmin([](auto call) { call.setListChanges(); }),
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
}  // namespace kiln::coordinator::rig
