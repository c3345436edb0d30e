#!/usr/bin/env bash
# Usage, from a test's runfiles: emulated_test.sh COMMAND...
# Runs a test with bundles for a GPU, and with the emulator in the driver's place.
set -euo pipefail

export LD_LIBRARY_PATH=$PWD/tests/support/cuda KILN_TEST_TARGET=cuda-sm_90
exec "$@"
