#include "coordinator/storage/background.h"

#include <pthread.h>

#include <algorithm>

#include "base/log.h"
#include "base/message.h"
#include "base/system.h"

namespace kiln::coordinator {
namespace {

// Even with few CPUs there are several threads, because some will be waiting for the disk.
constexpr int kFewestThreads = 4;
constexpr int kMostThreads = 16;

std::optional<Error> ErrorOf(const std::function<void()>& work) try {
  work();
  return std::nullopt;
} catch (...) {
  return CurrentError();
}

void Conclude(const Done& done, const std::optional<Error>& error) {
  if (const std::optional<Error> late = ErrorOf([&] { done(error); }); late && !late->is_wait())
    LogWarning("store failed", {{"error", late->what()}});
}

}  // namespace

void Background::Run(artifacts::Task::Work work, Done done) {
  static const size_t most_threads = std::clamp(UsableCpus(), kFewestThreads, kMostThreads);
  ++works_;
  std::unique_lock lock(mutex_);
  queue_.emplace_back(std::move(work), std::move(done));
  if (threaded_ && queue_.size() > idle_threads_ && threads_.size() < most_threads)
    threads_.emplace_back([this](const std::stop_token& stop) { Serve(stop); });
  lock.unlock();
  posted_.notify_one();
}

void Background::Serve(const std::stop_token& stop) {
  pthread_setname_np(pthread_self(), "kiln-blobs");
  for (std::unique_lock lock(mutex_);; lock.lock()) {
    ++idle_threads_;
    posted_.wait(lock, stop, [&] { return !queue_.empty(); });
    --idle_threads_;
    if (stop.stop_requested()) return;
    auto [work, done] = std::move(queue_.front());
    queue_.pop_front();
    lock.unlock();
    std::optional<Error> error = ErrorOf(std::exchange(work, nullptr));
    mailbox_.Post([this, done = std::move(done), error = std::move(error)] {
      --works_;
      Conclude(done, error);
    });
  }
}

void Background::Start(artifacts::Task task, Done done) {
  ready_.push_back(std::make_shared<Started>(std::move(task), std::move(done)));
}

void Background::Step() {
  if (!threaded_ && !queue_.empty()) {
    const auto [work, done] = std::move(queue_.front());
    queue_.pop_front();
    --works_;
    Conclude(done, ErrorOf(work));
  }
  if (ready_.empty()) return;
  const std::shared_ptr<Started> started = std::move(ready_.front());
  ready_.pop_front();
  bool goes_on = false;
  const std::optional<Error> error = ErrorOf([&] { goes_on = started->task.Advance(); });
  if (!goes_on) return Conclude(started->done, error);
  artifacts::Task::Work work = started->task.TakeWork();
  if (!work) return ready_.push_back(started);
  Run(std::move(work), [this, started](const std::optional<Error>& failure) {
    failure ? started->done(failure) : ready_.push_back(started);
  });
}

void Background::Stop() {
  for (std::jthread& thread : threads_) thread.request_stop();
  threads_.clear();
  queue_.clear();
  ready_.clear();
  mailbox_.Take();
}

}  // namespace kiln::coordinator
