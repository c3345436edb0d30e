#pragma once

#include <memory>
#include <string>
#include <string_view>

namespace kiln {

// Text from a model or a file name, with control characters made visible, so that it cannot drive
// the terminal.
std::string Printable(std::string_view text);

// As in "1 model" and "2 models".
std::string Counted(int64_t count, std::string_view noun);

// As in "1.5 GB".
std::string SizeText(uint64_t bytes);

// A progress bar on standard error if that is a terminal, and nothing otherwise.
class ProgressLine {
 public:
  ProgressLine();
  ~ProgressLine();

  bool visible() const { return state_ != nullptr; }
  void Show(double fraction, const std::string& text);
  // Call this before printing anything else.
  void Clear();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// Thrown by ThrowIfInterrupted. It is no std::exception, so that only `main` catches it.
struct Interrupted {
  int signal;
};

// While one lives, Ctrl-C and its like are noted rather than fatal, so that files can be removed.
class DeferredInterrupts {
 public:
  DeferredInterrupts();
  ~DeferredInterrupts();
};

void ThrowIfInterrupted();
// For a service, which stops in its own way. Whether one has come since the last call.
bool TakeInterrupt();

}  // namespace kiln
