// libFuzzer's entry to each of Kiln's readers, chosen by KILN_READER. A reader may refuse its
// input. It may not crash, hang or run out of memory, and what it accepts must print and parse
// back.

#include <cstdlib>
#include <cstring>
#include <fstream>
#include <iostream>

#include "base/checksum.h"
#include "base/temporary_folder.h"
#include "client/build/request.h"
#include "compiler/ir/graph_text.h"
#include "compiler/loop/kernel_text.h"
#include "compiler/schedule/schedule.h"
#include "coordinator/coordinator.h"
#include "protocol/bundle/describe.h"
#include "protocol/transport/pieces.h"
#include "runtime/bundle.h"
#include "worker/jobs/run_job.h"

namespace kiln::tests {
namespace {

namespace fs = std::filesystem;

constexpr int kInputsPerStore = 200;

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
  void Send(std::string_view message) {
    protocol::PieceQueue queue;
    queue.Push(WithLease(message));
    coordinator_.Receive(
        {{"1peer", protocol::Peer::Proof::kLoopback}, protocol::PieceJoiner().Add(queue.Front())});
    coordinator_.Tick();
    while (!coordinator_.idle()) {
      coordinator_.DrainMailbox();
      coordinator_.Step();
    }
  }

 private:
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
  artifacts::Store store_{folder_.path()};
  coordinator::Coordinator coordinator_{
      store_, {}, [this](const std::string&, const std::string& bytes) {
        if (const Parsed<schema::FromCoordinator> sent(bytes); sent->isJob())
          lease_ = sent->getJob().getLease();
        return true;
      }};
};

// Messages in a row, each of the length that its one segment states. Then the whole, as a frame.
void ReadMessages(std::string_view bytes) {
  static std::unique_ptr<Conversation> conversation;
  static int inputs = 0;
  if (inputs++ % kInputsPerStore == 0) conversation = std::make_unique<Conversation>();
  for (std::string_view rest = bytes; rest.size() >= sizeof(capnp::word);) {
    uint32_t words = 0;
    std::memcpy(&words, &rest[sizeof(uint32_t)], sizeof(words));
    const std::string_view message = rest.substr(0, (size_t{words} + 1) * sizeof(capnp::word));
    conversation->Send(message);
    rest.remove_prefix(message.size());
  }
  protocol::PieceJoiner().Add(bytes);
}

using Reader = void (*)(std::string_view);

Reader ChosenReader() {
  const std::map<std::string, Reader> readers = {
      {"message", ReadMessages},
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
