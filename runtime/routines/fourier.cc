// The fast Fourier transform, in double precision. A length that is not a power of two becomes a
// convolution of such a length, by Bluestein's algorithm.

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>
#include <utility>

#include "runtime/routines/routines.h"

namespace kiln::runtime {
namespace {

// std::complex multiplies through a library call that handles infinities.
struct Complex {
  double re;
  double im;

  Complex operator+(Complex other) const { return {re + other.re, im + other.im}; }
  Complex operator-(Complex other) const { return {re - other.re, im - other.im}; }
  Complex operator*(Complex other) const {
    return {re * other.re - im * other.im, re * other.im + im * other.re};
  }
  Complex Conjugate() const { return {re, -im}; }
};

// Returns exp(-2 pi i part / whole).
Complex Turn(int64_t part, int64_t whole) {
  const double angle =
      -2 * std::numbers::pi * static_cast<double>(part) / static_cast<double>(whole);
  return {std::cos(angle), std::sin(angle)};
}

// The forward transform of one length. It uses at most 15 complex numbers of `memory` for each
// element.
class FourierPlan {
 public:
  FourierPlan(int64_t length, Complex* memory)
      : length_(length),
        size_(std::has_single_bit<uint64_t>(length)
                  ? length
                  : static_cast<int64_t>(std::bit_ceil<uint64_t>(2 * length - 1))),
        data_(memory),
        spare_(data_ + size_),
        turns_(spare_ + size_),
        filter_(turns_ + size_ / 2),
        chirp_(filter_ + size_) {
    for (int64_t k = 0; k < size_ / 2; ++k) turns_[k] = Turn(k, size_);
    if (size_ == length_) return;
    std::fill_n(data_, size_, Complex{});
    for (int64_t k = 0, square = 0; k < length; square = (square + 2 * k++ + 1) % (2 * length)) {
      chirp_[k] = Turn(square, 2 * length);
      data_[k] = data_[(size_ - k) % size_] =
          chirp_[k].Conjugate() * Complex{1.0 / static_cast<double>(size_), 0};
    }
    TransformPowerOfTwo();
    std::copy_n(data_, size_, filter_);
  }

  // The row is put here, and is found here after Transform. The address changes.
  Complex* data() const { return data_; }

  void Transform() {
    if (size_ == length_) return TransformPowerOfTwo();
    for (int64_t k = 0; k < size_; ++k) data_[k] = k < length_ ? data_[k] * chirp_[k] : Complex{};
    TransformPowerOfTwo();
    for (int64_t k = 0; k < size_; ++k) data_[k] = (data_[k] * filter_[k]).Conjugate();
    TransformPowerOfTwo();
    for (int64_t k = 0; k < length_; ++k) data_[k] = data_[k].Conjugate() * chirp_[k];
  }

 private:
  // Stockham's form, which needs no reordering because each pass writes to the other buffer.
  void TransformPowerOfTwo() {
    const int64_t half = size_ / 2;
    for (int64_t run = 1; run <= half; run *= 2) {
      for (int64_t start = 0; start < half; start += run) {
        const Complex turn = turns_[start];
        for (int64_t k = start; k < start + run; ++k) {
          const Complex a = data_[k];
          const Complex b = data_[k + half];
          spare_[start + k] = a + b;
          spare_[start + k + run] = (a - b) * turn;
        }
      }
      std::swap(data_, spare_);
    }
  }

  int64_t length_;
  int64_t size_;
  Complex* data_;
  Complex* spare_;
  Complex* turns_;
  Complex* filter_;
  Complex* chirp_;
};

}  // namespace

// The inverse transform is the forward one between two conjugations.
void TransformFourier(const RoutineCall& call) {
  const int64_t length = call.arguments[1];
  const double sign = call.arguments[2] != 0 ? -1 : 1;
  if (length == 0) return;
  FourierPlan plan(length, static_cast<Complex*>(call.scratch));
  WithFloatType(call.arguments[0], [&]<typename T>(T) {
    for (int64_t row = call.begin; row < call.end; ++row) {
      const T* from = call.buffer<const T>(0) + 2 * row * length;
      T* to = call.buffer<T>(1) + 2 * row * length;
      for (int64_t k = 0; k < length; ++k) plan.data()[k] = {from[2 * k], sign * from[2 * k + 1]};
      plan.Transform();
      for (int64_t k = 0; k < length; ++k) {
        to[2 * k] = static_cast<T>(plan.data()[k].re);
        to[2 * k + 1] = static_cast<T>(sign * plan.data()[k].im);
      }
    }
  });
}

}  // namespace kiln::runtime
