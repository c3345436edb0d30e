#pragma once

// Output to the terminal, and the handling of Ctrl-C.

#include <chrono>
#include <memory>
#include <string>
#include <string_view>

namespace kiln::cli {

// Returns the text with its control characters, except newlines, escaped. Use it for text from a
// model or a file name, which must not be able to drive the terminal.
std::string Printable(std::string_view text);

// Like Printable, but it returns one line, and none of the characters that XML cannot hold.
std::string OneLine(std::string_view text);

// Formats a size in decimal units, as in "1.5 GB".
std::string SizeText(uint64_t bytes);

// Formats the time that has passed since `time`, as in "3 hours".
std::string AgeText(std::chrono::microseconds time);

// A progress bar on standard error. It shows nothing if that is not a terminal.
class ProgressLine {
 public:
  ProgressLine();
  ~ProgressLine();

  bool visible() const { return state_ != nullptr; }
  void Show(double fraction, const std::string& text);
  // Erases the bar. Call this before printing anything else.
  void Clear();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// Thrown by ThrowIfInterrupted. It is not a std::exception, so that only `main` catches it.
struct Interrupted {
  int signal;
};

// While one of these exists, SIGINT, SIGTERM and SIGHUP are recorded instead of killing the
// process, so that temporary files can be removed.
class DeferredInterrupts {
 public:
  DeferredInterrupts();
  ~DeferredInterrupts();
};

// Throws Interrupted if a signal has been recorded.
void ThrowIfInterrupted();
// Returns whether a signal has been recorded since the last call, and clears it. This is for
// services, which stop in their own way.
bool TakeInterrupt();

}  // namespace kiln::cli
