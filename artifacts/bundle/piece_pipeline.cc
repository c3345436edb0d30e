#include "artifacts/bundle/piece_pipeline.h"

#include <algorithm>
#include <utility>

namespace kiln::artifacts {

PiecePipeline::PiecePipeline(int threads, std::vector<Stage> stages)
    : threads_(threads), stages_(std::move(stages)) {}

void PiecePipeline::Run(size_t count, const Make& make, const std::function<void()>& check_in) {
  while (helpers_.size() + 1 < std::min(threads_, count))
    helpers_.emplace_back(std::bind_front(&PiecePipeline::Help, this));
  std::unique_lock lock(mutex_);
  make_ = &make;
  count_ = count;
  next_ = 0;
  turns_.assign(stages_.size(), 0);
  for (size_t i = 1; i < std::min(threads_, count); ++i) started_.notify_one();
  const Make checking_in = [&](size_t piece, std::string& room) {
    check_in();
    return make(piece, room);
  };
  while (HasPiece()) DoPiece(lock, checking_in, room_);
  advanced_.wait(lock, [&] { return unfinished_ == 0; });
  if (failure_) std::rethrow_exception(failure_);
}

void PiecePipeline::DoPiece(std::unique_lock<std::mutex>& lock, const Make& make,
                            std::string& room) {
  const auto unlocked = [&](const auto& work) {
    std::exception_ptr failure;
    lock.unlock();
    try {
      work();
    } catch (...) {
      failure = std::current_exception();
    }
    lock.lock();
    if (!failure_) failure_ = failure;
  };
  const size_t piece = next_++;
  ++unfinished_;
  std::string_view bytes;
  unlocked([&] { bytes = make(piece, room); });
  for (size_t stage = 0; stage < stages_.size(); ++stage) {
    advanced_.wait(lock, [&] { return turns_[stage] == piece || failure_; });
    if (failure_) break;
    unlocked([&] { stages_[stage](bytes); });
    ++turns_[stage];
    advanced_.notify_all();
  }
  --unfinished_;
  advanced_.notify_all();
}

void PiecePipeline::Help(const std::stop_token& stop) {
  std::string room;
  std::unique_lock lock(mutex_);
  while (started_.wait(lock, stop, [&] { return HasPiece(); })) DoPiece(lock, *make_, room);
}

}  // namespace kiln::artifacts
