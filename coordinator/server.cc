#include "coordinator/server.h"

#include <atomic>
#include <future>
#include <optional>

#include "coordinator/builds.h"
#include "protocol/message.h"
#include "protocol/socket.h"

namespace kiln {
namespace {

using Clock = std::chrono::steady_clock;
using Reply = Draft<schema::FromCoordinator>;

constexpr std::chrono::milliseconds kTickInterval(250);

}  // namespace

class Server::Loop : private Builds::Listener {
 public:
  Loop(const std::filesystem::path& store, const std::string& endpoint)
      : socket_(Socket::Listen(endpoint)),
        store_(store),
        scheduler_({}, RandomId() / 2 + 1),
        builds_(store_, scheduler_, *this),
        thread_(std::async(std::launch::async, [this] { Run(); })) {}

  ~Loop() override {
    stopping_ = true;
    socket_.Wake();
    thread_.wait();
  }

  void CheckHealth() const {
    if (thread_.wait_for(Clock::duration::zero()) == std::future_status::ready) thread_.get();
  }

 private:
  void Run() {
    // Time counts in ticks, so that a machine waking from sleep does not find every lease expired.
    Scheduler::Time now{};
    for (Clock::time_point next_tick = Clock::now() + kTickInterval; !stopping_;) {
      if (const std::optional<Received> received = socket_.Receive(kTickInterval))
        Receive(*received);
      if (Clock::now() >= next_tick) {
        next_tick = Clock::now() + kTickInterval;
        scheduler_.Tick(now += kTickInterval);
        Probe();
      }
      for (std::vector<Scheduler::Command> commands;
           !(commands = scheduler_.TakeCommands()).empty();) {
        for (const Scheduler::Command& command : commands)
          std::visit([&](const auto& each) { Carry(each); }, command);
      }
    }
  }

  // A peer that sends nonsense, or speaks another version, learns ours from the answer.
  void Receive(const Received& received) {
    try {
      const Parsed<schema::ToCoordinator> message(received.bytes);
      if (message->getVersion() == schema::PROTOCOL_VERSION && !message->isPing())
        return Handle(received.peer, *message);
    } catch (const kj::Exception&) {  // NOLINT(bugprone-empty-catch)
    } catch (const Error&) {          // NOLINT(bugprone-empty-catch)
    }
    Pong(received.peer);
  }

  void Handle(const std::string& peer, schema::ToCoordinator::Reader message) {
    if (message.isSubmit()) {
      const auto submit = message.getSubmit();
      builds_.Submit({peer, submit.getTicket()}, AsString(submit.getCompiler()),
                     std::string(AsView(submit.getJob())));
    } else if (message.isHeartbeat()) {
      scheduler_.Heartbeat(peer, AsString(message.getHeartbeat().getCompiler()),
                           message.getHeartbeat().getLease());
    } else if (message.isFinished()) {
      scheduler_.Finished(peer, message.getFinished().getLease(),
                          ReadOutcome(message.getFinished().getOutcome()));
    } else if (message.isWorkerLost()) {
      scheduler_.WorkerLost(AsString(message.getWorkerLost().getWorker()),
                            AsString(message.getWorkerLost().getCause()));
    }
  }

  // Sending is the only way to learn that a connection has closed.
  void Probe() {
    for (const std::string& worker : scheduler_.BusyWorkers()) {
      if (!Pong(worker)) scheduler_.WorkerLost(worker, "its connection closed");
    }
    for (const std::string& client : builds_.Clients()) {
      if (!Pong(client)) builds_.ClientLost(client);
    }
  }

  void Carry(const Scheduler::Assign& assign) {
    if (assign.input.size() > kMaxPayloadBytes) {
      return scheduler_.Finished(
          assign.worker, assign.lease,
          Unsupported("a job is past the limit of ", kMaxPayloadBytes >> 20, " MiB"));
    }
    Reply reply;
    auto job = reply->initJob();
    job.setLease(assign.lease);
    job.setKind(assign.kind);
    job.setInput(AsData(assign.input));
    if (!Send(assign.worker, reply)) scheduler_.WorkerLost(assign.worker, "");
  }

  void Carry(const Scheduler::Abort& abort) {
    Reply reply;
    reply->setAbort(abort.lease);
    Send(abort.worker, reply);
  }

  void Carry(const Scheduler::Done& done) { builds_.JobDone(done.key, done.outcome); }

  void Progressed(const BuildId& id, const BuildProgress& progress) override {
    Reply reply;
    auto out = reply->initProgress();
    out.setTicket(id.ticket);
    out.setKernelsLeft(progress.kernels_left);
    out.setLog(progress.log);
    auto done = out.initDone(progress.done.size());
    for (uint32_t i = 0; i < done.size(); ++i) {
      done[i].setKey(AsData(progress.done[i].key.view()));
      done[i].setCompiled(progress.done[i].compiled);
    }
    Send(id.client, reply);
  }

  void Ended(const BuildId& id, const Outcome& outcome) override {
    Reply reply;
    auto built = reply->initBuilt();
    built.setTicket(id.ticket);
    WriteOutcome(outcome, built.initOutcome());
    Send(id.client, reply);
  }

  bool Pong(const std::string& peer) {
    Reply reply;
    return Send(peer, reply);
  }

  bool Send(const std::string& peer, Reply& reply) {
    reply->setIncarnation(incarnation_);
    return socket_.SendTo(peer, Versioned(reply));
  }

  uint64_t incarnation_ = RandomId();
  Socket socket_;
  Store store_;
  Scheduler scheduler_;
  Builds builds_;
  std::atomic<bool> stopping_ = false;
  std::shared_future<void> thread_;
};

Server::Server(const std::filesystem::path& store, const std::string& endpoint)
    : loop_(std::make_unique<Loop>(store, endpoint)) {}
Server::~Server() = default;

void Server::CheckHealth() const { loop_->CheckHealth(); }

}  // namespace kiln
