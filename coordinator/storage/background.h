#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "artifacts/store/task.h"
#include "base/error.h"
#include "coordinator/storage/mailbox.h"

namespace kiln::coordinator {

// Called on the coordinator's thread when something has ended, with its error if it failed.
using Done = std::function<void(const std::optional<Error>&)>;

// Runs what would hold up the coordinator's thread: file I/O and hashing on other threads, and long
// work on the store in slices between messages. Only the coordinator's thread may use it.
class Background {
 public:
  // Without `threaded`, Step runs the work too, so that a simulation controls its order.
  explicit Background(Mailbox& mailbox, bool threaded = true)
      : mailbox_(mailbox), threaded_(threaded) {}
  ~Background() { Stop(); }

  // Runs `work` on another thread.
  void Run(artifacts::Task::Work work, Done done);
  void Start(artifacts::Task task, Done done);

  // Runs the next slice of a task, if one is ready.
  void Step();
  bool has_slices() const { return !ready_.empty() || (!threaded_ && works_ > 0); }
  // Returns whether nothing is under way, on any thread.
  bool idle() const { return ready_.empty() && works_ == 0; }

  // Waits for the work that threads have begun, and drops the rest. Call it before destroying what
  // the work refers to.
  void Stop();

 private:
  struct Started {
    artifacts::Task task;
    Done done;
  };

  void Serve(const std::stop_token& stop);

  Mailbox& mailbox_;
  bool threaded_;
  std::deque<std::shared_ptr<Started>> ready_;
  size_t works_ = 0;  // Those whose `done` has not been called.

  std::mutex mutex_;
  std::condition_variable_any posted_;
  std::deque<std::pair<artifacts::Task::Work, Done>> queue_;
  size_t idle_threads_ = 0;
  std::vector<std::jthread> threads_;
};

}  // namespace kiln::coordinator
