#pragma once

#include <coroutine>
#include <exception>
#include <functional>
#include <memory>
#include <utility>

namespace kiln::artifacts {

// Long work on a store, written as a coroutine that pauses every few milliseconds, so that the
// store's thread can answer requests in between. The coroutine yields one of three things:
//
//   co_yield Task::Pause();     Lets the store's thread do other work.
//   co_yield Task::Work(...);   Runs a function on another thread, and goes on when it has ended.
//   co_yield OtherTask(...);    Runs another task to its end.
//
// An exception in any of them ends the whole task. What a task refers to must outlive it.
class [[nodiscard]] Task {
 public:
  using Work = std::function<void()>;
  static Work Pause() { return nullptr; }

  // NOLINTBEGIN(readability-identifier-naming,readability-convert-member-functions-to-static): the
  // language prescribes these members.
  struct promise_type {
    Task get_return_object() { return Task(Handle::from_promise(*this)); }
    std::suspend_always initial_suspend() noexcept { return {}; }
    std::suspend_always final_suspend() noexcept { return {}; }
    std::suspend_always yield_value(Work next) {
      work = std::move(next);
      return {};
    }
    std::suspend_always yield_value(Task next) {
      child = std::make_unique<Task>(std::move(next));
      return {};
    }
    void return_void() {}
    void unhandled_exception() { error = std::current_exception(); }

    Work work;
    std::unique_ptr<Task> child;
    std::exception_ptr error;
  };
  // NOLINTEND(readability-identifier-naming,readability-convert-member-functions-to-static)

  Task(Task&& other) noexcept : handle_(std::exchange(other.handle_, nullptr)) {}
  ~Task() {
    if (handle_) handle_.destroy();
  }

  // Runs one slice, and returns false if the task has ended.
  bool Advance() {
    promise_type& promise = handle_.promise();
    if (promise.child && promise.child->Advance()) return true;
    promise.child = nullptr;
    handle_.resume();
    if (promise.error) std::rethrow_exception(promise.error);
    return !handle_.done();
  }

  // Returns the function that must run, on any thread, before the next slice. It may be null.
  Work TakeWork() {
    promise_type& promise = handle_.promise();
    return promise.child ? promise.child->TakeWork() : std::exchange(promise.work, nullptr);
  }

  // Runs all that is left on this thread.
  void Finish() {
    while (Advance()) {
      if (const Work work = TakeWork()) work();
    }
  }

 private:
  using Handle = std::coroutine_handle<promise_type>;
  explicit Task(Handle handle) : handle_(handle) {}

  Handle handle_;
};

}  // namespace kiln::artifacts
