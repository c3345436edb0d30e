// Which lane of a warp holds which element, as the PTX manual gives it under "Matrix Fragments for
// mma.m16n8k8", "m16n8k16" and "m16n8k32", and under "ldmatrix".
#pragma once

namespace kiln::emulator {

struct Place {
  int row;
  int column;
};

// These return the matrix position of a lane's element in the operands A and B and the accumulator
// C. `element` counts through the lane's registers, each of which holds `per_word` elements.
inline Place PlaceInA(int lane, int element, int per_word) {
  const int word = element / per_word;
  return {lane / 4 + 8 * (word % 2), (lane % 4 + 4 * (word / 2)) * per_word + element % per_word};
}

inline Place PlaceInB(int lane, int element, int per_word) {
  return {(lane % 4 + 4 * (element / per_word)) * per_word + element % per_word, lane / 4};
}

inline Place PlaceInC(int lane, int element) {
  return {lane / 4 + 8 * (element / 2), lane % 4 * 2 + element % 2};
}

// Returns the position of a 16-bit element that ldmatrix loads. Its row is the number of the lane
// that supplies the row's address.
inline Place PlaceInMatrices(int lane, int element, bool transposed) {
  const int first = element / 2 * 8;
  const int along = lane % 4 * 2 + element % 2;
  return transposed ? Place{first + along, lane / 4} : Place{first + lane / 4, along};
}

}  // namespace kiln::emulator
