#!/usr/bin/env bash
# Usage, from a test's runfiles: emulated_test.sh TEST_PROGRAM...
# Cross-builds the runtime, runs the C example on it, and then the given tests with aarch64 bundles.
set -euo pipefail

out=$TEST_TMPDIR/aarch64
make --silent --jobs="$(nproc)" -f runtime/Makefile OUT="$out" CXX=aarch64-linux-gnu-g++

tools/kiln compile -q examples/perceptron.onnxtxt --target aarch64 --store "$out/store" -o "$out/m.kiln"
aarch64-linux-gnu-gcc -Iruntime examples/run_perceptron.c "$out/libkiln_runtime.so" -o "$out/run_perceptron"
qemu-aarch64 "$out/run_perceptron" "$out/m.kiln" |
  diff - <(printf '%s\n' '0 xor 0 = 0' '0 xor 1 = 1' '1 xor 0 = 1' '1 xor 1 = 0')

aarch64-linux-gnu-g++ -std=c++20 -static -pthread -I. -I"$out" tests/compiler/aarch64/run_bundle.cc \
  "$out/libkiln_runtime.a" -lcapnp -lkj -o "$out/run_bundle"
for program in "$@"; do
  # Only the generators have code for the dot product. The oldest CPU proves that the rest needs none.
  [[ $program == *generators_test ]] && cpu=cortex-a76 || cpu=cortex-a53
  KILN_AARCH64_RUNNER="qemu-aarch64 -cpu $cpu $out/run_bundle" "$program" --gtest_brief
done
