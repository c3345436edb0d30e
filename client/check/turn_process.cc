#include "client/check/turn_process.h"

#include <chrono>
#include <ctime>
#include <optional>
#include <thread>

#include "base/message.h"
#include "client/check/conversation.h"
#include "runtime/session.h"
#include "worker/jobs/trial.h"

namespace kiln::client {
namespace {

// Returns once this process has used less than a tenth of a CPU for a while.
void WaitUntilIdle() {
  constexpr int kMostChecks = 100;
  for (int i = 0; i < kMostChecks; ++i) {
    const std::clock_t before = std::clock();
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
    if (std::clock() - before < CLOCKS_PER_SEC / 1000) return;
  }
}

class TurnTaker {
 public:
  TurnTaker(const std::filesystem::path& bundle, std::string trial)
      : trial_(std::move(trial)),
        bundle_(bundle, {.target = AsString(trial_->getTarget())}),
        inputs_(worker::ReadTensors(trial_->getInputs()[0])),
        session_(bundle_, {.threads = static_cast<int>(trial_->getThreads())}) {}

  double Turn(int untimed, int timed) {
    for (int i = 0; i < untimed; ++i) session_.Run(inputs_);
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < timed; ++i) session_.Run(inputs_);
    const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
    if (trial_->getThreads() > 1) WaitUntilIdle();
    return time.count() / timed;
  }

 private:
  Parsed<schema::Trial> trial_;
  runtime::Bundle bundle_;
  std::vector<runtime::TensorView> inputs_;
  runtime::Session session_;
};

}  // namespace

void RunTurnProcess(const std::filesystem::path& bundle) {
  std::optional<TurnTaker> taker;
  AnswerParent([&](Message message) -> nlohmann::json {
    if (taker)
      return {
          {"milliseconds", taker->Turn(message.fields.at("untimed"), message.fields.at("timed"))}};
    taker.emplace(bundle, std::move(message.bytes));
    return nlohmann::json::object();
  });
}

}  // namespace kiln::client
