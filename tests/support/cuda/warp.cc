#include "tests/support/cuda/warp.h"

#include <bit>
#include <cstring>

#include "tests/support/cuda/fragments.h"

namespace kiln::emulator {
namespace {

using Lanes = std::array<Words*, kLanes>;
using enum Instruction;

// The operands are the mask of members, the value, the distance, and the last lane that may be
// read.
void Shuffle(const Lanes& lanes) {
  for (int lane = 0; lane < kLanes; ++lane) {
    if (lanes[lane] == nullptr) continue;
    Words& words = *lanes[lane];
    const Words* source = lanes[(lane ^ words[2]) % kLanes];
    if (source == nullptr || words[3] != kLanes - 1)
      throw Fault("a shuffle reads a lane that takes no part");
    words[0] = (*source)[1];
  }
}

void LoadMatrices(const Lanes& lanes, bool transposed, int first_thread, SharedMemory& shared) {
  std::array<uint64_t, kLanes> rows{};
  for (int lane = 0; lane < kLanes; ++lane) {
    rows[lane] = (*lanes[lane])[0];
    if (rows[lane] % 16 != 0) throw Fault("a row of ldmatrix is not aligned");
  }
  for (int lane = 0; lane < kLanes; ++lane) {
    Words& words = *lanes[lane] = {};
    for (int element = 0; element < 8; ++element) {
      const Place place = PlaceInMatrices(lane, element, transposed);
      uint16_t value = 0;
      std::memcpy(&value,
                  shared.Read(rows[place.row] + uint64_t{2} * place.column, 2, first_thread + lane),
                  2);
      words[element / 2] |= uint64_t{value} << 16 * (element % 2);
    }
  }
}

double ValueOf(Instruction instruction, bool is_left, uint32_t bits) {
  if (instruction == kMmaTf32) return std::bit_cast<float>(bits & 0xFFFFE000);
  if (instruction == kMmaFloat16)
    return static_cast<float>(std::bit_cast<_Float16>(static_cast<uint16_t>(bits)));
  if (instruction == kMmaBFloat16) return std::bit_cast<float>(bits << 16);
  const bool is_signed = instruction == kMmaS8 || instruction == (is_left ? kMmaS8U8 : kMmaU8S8);
  return is_signed ? static_cast<int8_t>(bits) : static_cast<uint8_t>(bits);
}

// The operands are four words of A, two of B and four of C.
void MultiplyMatrices(Instruction instruction, const Lanes& lanes) {
  const int per_word = instruction == kMmaTf32 ? 1 : (instruction >= kMmaU8 ? 4 : 2);
  std::array<std::array<double, 32>, 16> a{};
  std::array<std::array<double, 8>, 32> b{};
  for (int lane = 0; lane < kLanes; ++lane) {
    const auto element_at = [&](int first_word, int i) {
      return ValueOf(instruction, first_word == 0,
                     (*lanes[lane])[first_word + i / per_word] >> i % per_word * (32 / per_word));
    };
    for (int i = 0; i < 4 * per_word; ++i) {
      const Place place = PlaceInA(lane, i, per_word);
      a[place.row][place.column] = element_at(0, i);
    }
    for (int i = 0; i < 2 * per_word; ++i) {
      const Place place = PlaceInB(lane, i, per_word);
      b[place.row][place.column] = element_at(4, i);
    }
  }
  for (int lane = 0; lane < kLanes; ++lane) {
    Words& words = *lanes[lane];
    for (int i = 0; i < 4; ++i) {
      const Place place = PlaceInC(lane, i);
      double sum = 0;
      for (int k = 0; k < 8 * per_word; ++k) sum += a[place.row][k] * b[k][place.column];
      const auto old = static_cast<uint32_t>(words[6 + i]);
      words[i] = per_word == 4
                     ? old + static_cast<int32_t>(sum)
                     : std::bit_cast<uint32_t>(static_cast<float>(sum + std::bit_cast<float>(old)));
    }
  }
}

}  // namespace

void ExecuteInWarp(Instruction instruction, const Lanes& lanes, int first_thread,
                   SharedMemory& shared) {
  if (instruction == kShuffle) return Shuffle(lanes);
  if (instruction >= kMmaTf32) return MultiplyMatrices(instruction, lanes);
  LoadMatrices(lanes, instruction == kLoadTransposed, first_thread, shared);
}

}  // namespace kiln::emulator
