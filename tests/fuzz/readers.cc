// libFuzzer's entry to each of Kiln's readers, chosen by KILN_READER. A reader may refuse its
// input. It may not crash, hang or run out of memory, and what it accepts must print and parse
// back.

#include <cstdlib>
#include <cstring>
#include <fstream>
#include <iostream>

#include "artifacts/postgres/sql_connection.h"
#include "artifacts/remote/s3_bucket.h"
#include "base/checksum.h"
#include "base/temporary_folder.h"
#include "client/build/request.h"
#include "compiler/ir/graph_text.h"
#include "compiler/loop/kernel_text.h"
#include "compiler/schedule/schedule.h"
#include "coordinator/failover/fake_engines.h"
#include "coordinator/member.h"
#include "protocol/bundle/describe.h"
#include "protocol/schema/store.capnp.h"
#include "protocol/transport/pieces.h"
#include "runtime/bundle.h"
#include "worker/jobs/run_job.h"

namespace kiln::tests {
namespace {

namespace failover = coordinator::failover;
namespace fs = std::filesystem;

constexpr int kInputsPerStore = 200;
constexpr int kStepsPerTick = 1000;

fs::path Saved(std::string_view bytes, const char* name) {
  static const TemporaryFolder kFolder;
  std::ofstream(kFolder.path() / name, std::ios::binary) << bytes;
  return kFolder.path() / name;
}

template <auto kParse, auto kPrint>
void ReadText(std::string_view text) {
  const std::string printed = kPrint(kParse(text));
  try {
    Require(kPrint(kParse(printed)) == printed, "it changes");
  } catch (const Error& error) {
    std::cerr << "what was printed does not parse back: " << error.what() << "\n" << printed;
    std::abort();
  }
}

void ReadModel(const fs::path& path) {
  worker::RunJob(schema::JobKind::PLAN,
                 client::PlanJobFor(compiler::ModelFile(path).stripped(), {}, "x86-64-v3", {}));
}

// With its checksum corrected, so that the readers behind that are reached.
void ReadBundle(std::string_view given) {
  std::string bytes(given);
  protocol::BundleHeader header;
  if (bytes.size() >= sizeof(header) + sizeof(protocol::BundleTrailer)) {
    std::memcpy(&header, bytes.data(), sizeof(header));
    protocol::BundleTrailer trailer;
    trailer.program_checksum =
        ChecksumOf(Cat(given.substr(0, sizeof(header) + header.description_bytes +
                                           header.code_bytes + header.sharing_bytes),
                       trailer.source()));
    std::memcpy(&bytes[bytes.size() - sizeof(trailer)], &trailer, sizeof(trailer));
  }
  protocol::DescribeLaunchPlan(
      runtime::Bundle(Saved(bytes, "bundle.kiln"), {.check_weights = false}).description());
}

// A coordinator, and a peer with every role whose results always name the lease that it holds.
class Conversation {
 public:
  // With `rows`, the coordinator has a bucket, and a ledger that starts with those.
  explicit Conversation(const std::optional<artifacts::Batch>& rows) {
    coordinator::MemberSettings settings{{.threaded = false}, "one"};
    if (rows) {
      ledger_.Commit(0, 0, *rows);
      ledger_.Acquire(1, "", false);
      ledger_.Resign(1);
      settings.coordinator.store.ledger = &ledger_;
      settings.coordinator.open_bucket = [this](const std::stop_token&) {
        return std::make_unique<failover::FakeBucket>(bucket_, Carry);
      };
    }
    const auto send = [this](const std::string&, const std::string& bytes) {
      const Parsed<schema::FromCoordinator> sent(bytes);
      if (sent->isJob()) lease_ = sent->getJob().getLease();
      for (uint32_t i = 0; sent->isLinks() && i < sent->getLinks().size(); ++i)
        bucket_.objects.try_emplace(AsString(sent->getLinks()[i].getUrl()), "abc");
      return true;
    };
    member_.emplace(folder_.path(), settings, send, [] {});
    Tick();
  }

  void Send(std::string_view message) {
    protocol::PieceQueue queue;
    queue.Push(WithLease(message));
    member_->Receive(
        {{"1peer", protocol::Peer::Proof::kLoopback}, protocol::PieceJoiner().Add(queue.Front())});
    Tick();
  }

 private:
  static void Carry(const std::function<void()>& effect) { effect(); }

  // Rows that make no sense may keep a coordinator from getting anywhere.
  void Tick() {
    member_->Tick();
    for (int steps = 0; member_->has_slices() && steps < kStepsPerTick; ++steps) member_->Step();
  }

  std::string WithLease(std::string_view message) const try {
    const Parsed<schema::ToCoordinator> parsed(message);
    if (!parsed->isFinished()) return std::string(message);
    Draft<schema::ToCoordinator> changed;
    changed->initFinished().setLease(lease_);
    changed->getFinished().setOutcome(parsed->getFinished().getOutcome());
    return changed.Bytes();
  } catch (...) {
    return std::string(message);
  }

  uint64_t lease_ = 0;
  TemporaryFolder folder_;
  const failover::Time now_{};
  failover::LedgerState state_{now_, std::chrono::seconds(5), [] {}};
  failover::FakeLedger ledger_{state_, Carry};
  failover::BucketState bucket_{[] {}};
  std::optional<coordinator::Member> member_;
};

// Messages in a row, each of the length that its one segment states. Then the whole, as a frame.
template <bool kHasEngines>
void ReadMessages(std::string_view bytes) {
  static std::optional<Conversation> conversation;
  static int inputs = 0;
  if (inputs++ % kInputsPerStore == 0)
    conversation.emplace(kHasEngines ? std::optional(artifacts::Batch()) : std::nullopt);
  for (std::string_view rest = bytes; rest.size() >= sizeof(capnp::word);) {
    uint32_t words = 0;
    std::memcpy(&words, &rest[sizeof(uint32_t)], sizeof(words));
    const std::string_view message = rest.substr(0, (size_t{words} + 1) * sizeof(capnp::word));
    conversation->Send(message);
    rest.remove_prefix(message.size());
  }
  protocol::PieceJoiner().Add(bytes);
}

// What a database might hand to a coordinator, which then shows and verifies it.
void ReadLedger(std::string_view bytes) {
  artifacts::Batch rows;
  for (const Parsed<schema::RecordChanges> given(bytes); const auto row : given->getChanges())
    rows.emplace_back(AsView(row.getName()), AsView(row.getValue()));
  Conversation conversation(rows);
  Draft<schema::ToCoordinator> message;
  message->setOverview();
  conversation.Send(message.Bytes());
  message->initAdmin().initVerify(0);
  conversation.Send(message.Bytes());
}

// The short texts that come from flags or from S3.
void ReadEngineText(std::string_view text) {
  RefusalOf([&] { protocol::Address::FromEndpoints(text); });
  RefusalOf([&] { artifacts::DatabaseAddress::FromUrl(std::string(text)); });
  failover::BucketState state{[] {}};
  for (const std::string& name : artifacts::NamesInListing(text, "p/"))
    state.objects["f/objects/" + name];
  state.objects["f/version-1"];
  artifacts::Objects objects(
      std::make_unique<failover::FakeBucket>(state, [](auto& effect) { effect(); }));
  objects.Probe("f", artifacts::Objects::Use::kRead);
  for (std::string cursor; objects.List(cursor);) {
  }
}

using Reader = void (*)(std::string_view);

Reader ChosenReader() {
  const std::map<std::string, Reader> readers = {
      {"message", ReadMessages<false>},
      {"engine-message", ReadMessages<true>},
      {"ledger", ReadLedger},
      {"engine-text", ReadEngineText},
      {"bundle", ReadBundle},
      {"graph", ReadText<compiler::ParseGraph, compiler::PrintGraph>},
      {"loop", ReadText<compiler::ParseKernel, compiler::PrintKernel>},
      {"schedule", ReadText<compiler::ParseSchedule, compiler::PrintSchedule>},
      {"onnx", [](std::string_view bytes) { ReadModel(Saved(bytes, "model.onnx")); }},
      {"onnxtxt", [](std::string_view bytes) { ReadModel(Saved(bytes, "model.onnxtxt")); }}};
  const char* name = std::getenv("KILN_READER");  // NOLINT(concurrency-mt-unsafe)
  return readers.at(name == nullptr ? "" : name);
}

}  // namespace
}  // namespace kiln::tests

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const kiln::tests::Reader kReader = kiln::tests::ChosenReader();
  try {
    kReader({reinterpret_cast<const char*>(data), size});
  } catch (...) {
    kiln::CurrentError();
  }
  return 0;
}
