// Running sums and products, and the positions of a mask's true elements.

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <functional>

#include "protocol/bundle/routines.h"
#include "runtime/routines/routines.h"

namespace kiln::runtime {
namespace {

// Integers wrap around, which only unsigned arithmetic may do.
template <typename T>
using Wrapping =
    std::conditional_t<std::is_integral_v<T>, std::make_unsigned<T>, std::type_identity<T>>::type;

// Floats are accumulated in double precision, so that the error of a long row does not grow.
template <typename T>
using Total = std::conditional_t<std::is_integral_v<T>, uint64_t, double>;

// Several rows at once hide the latency of each row's chain of additions.
template <int kRows, typename T, typename Combine>
void ScanAlongRows(const T* from, T* to, int64_t length, Total<T> identity, Combine combine) {
  std::array<Total<T>, kRows> totals;
  totals.fill(identity);
  for (int64_t k = 0; k < length; ++k) {
#pragma GCC unroll 4
    for (int row = 0; row < kRows; ++row) {
      totals[row] = combine(totals[row], Total<T>{from[row * length + k]});
      to[row * length + k] = static_cast<T>(totals[row]);
    }
  }
}

template <typename T, typename Combine>
void ScanAcrossRows(const T* from, T* to, int64_t length, int64_t inner, int64_t columns,
                    Total<T> identity, Combine combine) {
  constexpr int64_t kAtOnce = 8;  // A fixed count lets the compiler use vectors.
  std::array<Total<T>, protocol::kScanColumns> totals;
  std::fill_n(totals.begin(), columns, identity);
  for (int64_t k = 0; k < length; ++k, from += inner, to += inner) {
    const auto step = [&](int64_t c) {
      to[c] = static_cast<T>(totals[c] = combine(totals[c], Total<T>{from[c]}));
    };
    int64_t column = 0;
    for (; column + kAtOnce <= columns; column += kAtOnce) {
#pragma GCC ivdep
      for (int64_t lane = 0; lane < kAtOnce; ++lane) step(column + lane);
    }
    for (; column < columns; ++column) step(column);
  }
}

template <typename T, typename Combine>
void ScanTasks(const RoutineCall& call, Total<T> identity, Combine combine) {
  using protocol::kScanColumns;
  using protocol::kScanRows;
  const int64_t outer = call.arguments[2];
  const int64_t length = call.arguments[3];
  const int64_t inner = call.arguments[4];
  const T* from = call.buffer<const T>(0);
  T* to = call.buffer<T>(1);
  for (int64_t task = call.begin; task < call.end; ++task) {
    if (inner > 1) {
      const int64_t pieces = (inner + kScanColumns - 1) / kScanColumns;
      const int64_t column = task % pieces * kScanColumns;
      const int64_t start = task / pieces * length * inner + column;
      ScanAcrossRows(from + start, to + start, length, inner,
                     std::min(kScanColumns, inner - column), identity, combine);
    } else if (const int64_t first = task * kScanRows; first + kScanRows <= outer) {
      ScanAlongRows<kScanRows>(from + first * length, to + first * length, length, identity,
                               combine);
    } else {
      for (int64_t row = first; row < outer; ++row)
        ScanAlongRows<1>(from + row * length, to + row * length, length, identity, combine);
    }
  }
}

}  // namespace

void ScanRows(const RoutineCall& call) {
  WithElementType(call.arguments[0], [&]<typename T>(T) {
    call.arguments[1] != 0 ? ScanTasks<Wrapping<T>>(call, 1, std::multiplies<>())
                           : ScanTasks<Wrapping<T>>(call, 0, std::plus<>());
  });
}

// Turns 64 bools at a time into the bits of one word, so that time follows the true elements.
void CompactMask(const RoutineCall& call) {
  constexpr uint64_t kLowBits = 0x0101010101010101;
  constexpr uint64_t kGatherBits = 0x0102040810204080;
  const int64_t length = call.arguments[0];
  const auto* mask = call.buffer<const uint8_t>(0);
  int64_t* const count = call.buffer<int64_t>(1);
  int64_t* next = count + 1;
  int64_t start = 0;
  for (; start + 64 <= length; start += 64) {
    uint64_t bits = 0;
    for (int64_t word = 0; word < 8; ++word) {
      uint64_t bytes = 0;
      std::memcpy(&bytes, mask + start + 8 * word, 8);
      // A caller's true may be any byte but zero.
      bytes = ((bytes | ((bytes & ~(kLowBits << 7)) + ~(kLowBits << 7))) >> 7) & kLowBits;
      bits |= (bytes * kGatherBits >> 56) << (8 * word);
    }
    for (; bits != 0; bits &= bits - 1) *next++ = start + std::countr_zero(bits);
  }
  for (; start < length; ++start) {
    if (mask[start] != 0) *next++ = start;
  }
  *count = next - count - 1;
}

}  // namespace kiln::runtime
