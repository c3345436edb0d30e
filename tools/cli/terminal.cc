#include "tools/cli/terminal.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <format>
#include <indicators/cursor_control.hpp>
#include <indicators/progress_bar.hpp>
#include <iostream>

#include "base/system.h"
#include "base/text.h"

namespace kiln::cli {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kRedrawInterval(50);
constexpr std::array kSignals = {SIGINT, SIGTERM, SIGHUP};

std::atomic<int> pending_signal = 0;

void NoteSignal(int number) { pending_signal = number; }

// If SIGHUP is being ignored, as it is under nohup, it stays ignored.
void HandleSignals(void (*handler)(int)) {
  for (const int number : kSignals) {
    if (std::signal(number, handler) == SIG_IGN && number == SIGHUP)
      (void)std::signal(number, SIG_IGN);
  }
}

}  // namespace

std::string Printable(std::string_view text) {
  std::string safe;
  for (const unsigned char c : text) {
    safe += (c < ' ' && c != '\n') || c == '\x7F' ? std::format("\\x{:02x}", c)
                                                  : std::string(1, static_cast<char>(c));
  }
  return safe;
}

std::string OneLine(std::string_view text) {
  std::string line = Printable(text);
  std::ranges::replace(line, '\n', ' ');
  for (const std::string_view banned : {"\uFFFE", "\uFFFF"}) {
    for (size_t at = 0; (at = line.find(banned, at)) != std::string::npos;)
      line.replace(at, banned.size(), "\uFFFD");
  }
  return line;
}

std::string SizeText(uint64_t bytes) {
  if (bytes < 1000) return Cat(bytes, " B");
  auto size = static_cast<double>(bytes) / 1000;
  const char* prefix = "kMGTPE";
  for (; size >= 1000; ++prefix) size /= 1000;
  return std::format("{:.1f} {}B", size, *prefix);
}

std::string AgeText(std::chrono::microseconds time) {
  using std::chrono::floor;
  const WallTime age = std::max(WallClock() - time, WallTime());
  if (age >= std::chrono::days(2)) return Counted(floor<std::chrono::days>(age).count(), "day");
  if (age >= std::chrono::hours(2)) return Counted(floor<std::chrono::hours>(age).count(), "hour");
  return Counted(floor<std::chrono::minutes>(age).count(), "minute");
}

struct ProgressLine::State {
  indicators::ProgressBar bar{indicators::option::BarWidth(30),
                              indicators::option::Stream(std::cerr)};
  Clock::time_point next_redraw;
};

ProgressLine::ProgressLine() {
  if (isatty(STDERR_FILENO) != 0) state_ = std::make_unique<State>();
}

ProgressLine::~ProgressLine() { Clear(); }

void ProgressLine::Show(double fraction, const std::string& text) {
  if (!state_ || Clock::now() < state_->next_redraw) return;
  state_->next_redraw = Clock::now() + kRedrawInterval;
  state_->bar.set_option(indicators::option::PostfixText(text));
  // It stops at 99%, because a full bar would end its line.
  state_->bar.set_progress(static_cast<size_t>(99 * fraction));
}

void ProgressLine::Clear() {
  if (state_) std::cerr << "\r\033[K";
}

DeferredInterrupts::DeferredInterrupts() { HandleSignals(NoteSignal); }
DeferredInterrupts::~DeferredInterrupts() { HandleSignals(SIG_DFL); }

bool TakeInterrupt() { return pending_signal.exchange(0) != 0; }

void ThrowIfInterrupted() {
  if (pending_signal != 0)
    throw Interrupted{pending_signal};  // NOLINT(bugprone-std-exception-baseclass)
}

}  // namespace kiln::cli
