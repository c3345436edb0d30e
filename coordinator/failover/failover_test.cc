#include <gmock/gmock.h>

#include <cstdlib>
#include <iostream>

#include "artifacts/store/store.h"
#include "base/log.h"
#include "base/message.h"
#include "base/temporary_folder.h"
#include "coordinator/failover/fake_engines.h"
#include "coordinator/failover/simulation.h"
#include "coordinator/failover/tag_history.h"
#include "coordinator/member.h"
#include "protocol/schema/store.capnp.h"

namespace kiln::coordinator::failover {
namespace {

uint64_t NumberIn(const char* variable, uint64_t otherwise) {
  const char* text = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe)
  return text == nullptr ? otherwise : std::stoull(text);
}

TEST(Failover, LosesNothingThatWasAcknowledged) {
  const uint64_t first = NumberIn("KILN_FIRST_SEED", 0);
  const uint64_t schedules = NumberIn("KILN_SCHEDULES", 300);
  // One schedule is run by itself to find out why it fails.
  if (schedules == 1) StartLogging();
  Tally tally;
  for (uint64_t seed = first; seed < first + schedules; ++seed)
    EXPECT_NO_THROW(Simulate(seed, tally)) << "seed " << seed;
  std::cout << schedules << " schedules: " << tally.terms << " terms, " << tally.kills << " kills, "
            << tally.lost_disks << " lost disks, " << tally.pauses << " pauses, "
            << tally.partitions << " partitions, " << tally.late_calls
            << " calls without an answer, " << tally.builds << " builds, " << tally.tag_operations
            << " operations on tags, " << tally.deletions << " deletions\n";
  EXPECT_GT(tally.tag_operations, 0);
}

// In this schedule, a leader finds its cache damaged just as it steps down.
TEST(Failover, StandsByWithADamagedCache) {
  Tally tally;
  EXPECT_NO_THROW(Simulate(38'114, tally));
}

bool IsNoticed(Flaw flaw) {
  Tally tally;
  for (uint64_t seed = 0; seed < 1000; ++seed) {
    try {
      Simulate(seed, tally, flaw);
    } catch (const std::logic_error& error) {
      std::cout << "seed " << seed << ": " << error.what() << "\n";
      return true;
    }
  }
  return false;
}

TEST(Failover, NeedsTheLedgerToFence) { EXPECT_TRUE(IsNoticed(Flaw::kLedgerDoesNotFence)); }
TEST(Failover, NeedsRequestsToNameTheirTerm) { EXPECT_TRUE(IsNoticed(Flaw::kRequestsHaveNoTerm)); }

TEST(Mirror, CommitsInBoundedBatchesAndRefusesOneChangeThatIsTooLarge) {
  const Time now{};
  LedgerState state{now, std::chrono::seconds(5), [] {}};
  FakeLedger ledger(state, [](const auto& effect) { effect(); });
  const TemporaryFolder folder;
  artifacts::Store store(folder.path(), {.ledger = &ledger});
  store.Lead(ledger.Acquire(1, "one", false).value());
  for (int i = 0; i < 5; ++i) store.WriteRecords({{Cat("result/", i), std::string(9 << 20, 'x')}});
  EXPECT_EQ(state.head.sequence, 2);
  EXPECT_THAT([&] { store.WriteRecords({{"build/a", std::string(257 << 20, 'x')}}); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("limit of 256 MiB")));
  store.WriteRecords({{"build/a", "small"}});
  EXPECT_EQ(state.rows.size(), 6);
}

TEST(Member, RefusesNoKeyWhileItCannotReadThemAll) {
  const Time now{};
  LedgerState state{now, std::chrono::seconds(5), [] {}};
  FakeLedger ledger(state, [](const auto& effect) { effect(); });
  const std::string known(32, 'k');
  const std::string unknown(32, 'u');
  Draft<schema::Key> key;
  key->setName("b");
  key->setTeam("default");
  key->setPublicKey(known);
  const TemporaryFolder folder;
  Member standby(
      folder.path(), {{.store = {.ledger = &ledger}, .threaded = false}, "standby"},
      [](const std::string&, const std::string&) { return true; }, [] {});
  ledger.Acquire(1, "leader", false);
  ledger.Commit(1, 0, {{"rkey/b", key.Bytes()}});
  EXPECT_EQ(standby.Admits(known), true);

  ledger.Commit(1, 1, {{"rkey/a", "unreadable"}});
  EXPECT_EQ(standby.Admits(unknown), std::nullopt);
  EXPECT_EQ(standby.Admits(known), std::nullopt);

  ledger.Commit(1, 2, {{"rkey/a", std::nullopt}});
  EXPECT_EQ(standby.Admits(known), true);
  EXPECT_EQ(standby.Admits(unknown), false);
}

TEST(TagHistory, AllowsAnOldValueOnlyWhileTheMoveIsUnderWay) {
  using Kind = TagOperation::Kind;
  const TagOperation first{Kind::kMove, 1, 2, {"a"}};
  const TagOperation second{Kind::kMove, 3, 6, {"b"}};
  EXPECT_TRUE(IsLinearisable({first, second, {Kind::kRead, 4, 5, {"a"}}}));
  EXPECT_TRUE(IsLinearisable({first, second, {Kind::kRead, 4, 5, {"b", "a"}}}));
  EXPECT_FALSE(IsLinearisable({first, second, {Kind::kRead, 7, 8, {"a"}}}));
  EXPECT_FALSE(IsLinearisable({first, {Kind::kRollBack, 3, 4}}));
}

}  // namespace
}  // namespace kiln::coordinator::failover
