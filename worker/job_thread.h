#pragma once

#include <pthread.h>

#include <condition_variable>
#include <future>
#include <mutex>
#include <string>
#include <thread>
#include <utility>

namespace kiln::worker {

// Runs one job at a time, always on the same thread. So what LLVM and malloc keep for each thread
// serves every job. The thread's name, which `top -H` shows, says whether it has one.
// The thread never ends, so this must live until the process exits.
class JobThread {
 public:
  using Job = std::packaged_task<std::string()>;

  JobThread() {
    std::thread([this] {
      for (;;) {
        pthread_setname_np(pthread_self(), "kiln-idle");
        std::unique_lock lock(mutex_);
        given_.wait(lock, [this] { return job_.valid(); });
        Job job = std::move(job_);
        lock.unlock();
        pthread_setname_np(pthread_self(), "kiln-job");
        job();
      }
    }).detach();
  }

  // The result of the previous job must be ready.
  std::future<std::string> Start(Job job) {
    const std::scoped_lock lock(mutex_);
    job_ = std::move(job);
    given_.notify_one();
    return job_.get_future();
  }

 private:
  std::mutex mutex_;
  std::condition_variable given_;
  Job job_;
};

}  // namespace kiln::worker
