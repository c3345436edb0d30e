#pragma once

#include <memory>
#include <string>

#include "kiln/tensor.h"

namespace kiln::inline v1 {

// The tensors that the runs of a bundle pass on to one another, such as a cache of keys and values.
// Session::NewState makes one. It grows as needed, and a copy goes on independently. One thread at
// a time may use it. Failures throw Error, and leave it as it was.
class State {
 public:
  // Takes ownership of `state`.
  explicit State(KilnState* state) : state_(state, kiln_state_destroy) {}
  State(const State& other) : State(CopyOf(other)) {}
  State(State&&) = default;
  State& operator=(const State& other) { return *this = State(other); }
  State& operator=(State&&) = default;
  ~State() = default;

  KilnState* get() const { return state_.get(); }

  // Returns the extent of the tensors that grow, such as the number of tokens in a cache.
  int64_t Length() const {
    int64_t length = 0;
    detail::Check(kiln_state_length(get(), &length));
    return length;
  }
  void Reset() { detail::Check(kiln_state_reset(state_.get())); }
  // Keeps only the first `length` positions. A recurrent state cannot be truncated.
  void Truncate(int64_t length) { detail::Check(kiln_state_truncate(state_.get(), length)); }

  // Returns a copy of the tensor that the next run gets as the input `name`. It is valid until the
  // next call of Get.
  Tensor Get(const std::string& name) {
    KilnTensor tensor = {};
    detail::Check(kiln_state_get(state_.get(), name.c_str(), &tensor));
    return Tensor(tensor);
  }
  void Set(const std::string& name, const Tensor& value) {
    const KilnTensor tensor = detail::ForC(name, value);
    detail::Check(kiln_state_set(state_.get(), &tensor));
  }

 private:
  static KilnState* CopyOf(const State& other) {
    KilnState* copy = nullptr;
    detail::Check(kiln_state_copy(other.get(), &copy));
    return copy;
  }

  std::unique_ptr<KilnState, decltype(&kiln_state_destroy)> state_;
};

}  // namespace kiln::inline v1
