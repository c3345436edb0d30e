#!/usr/bin/env bash
# Usage, from a test's runfiles: run_pytest.sh ENVIRONMENT FILE [PYTEST_FLAGS...]
set -euo pipefail

prefix=$(tools/environment "$1")
export KILN_BUILT=$PWD PYTHONPATH=$PWD/benchmarks PYTHONDONTWRITEBYTECODE=1 ORT_DISABLE_TELEMETRY=1
# A test that asks for a network namespace of its own skips itself if it does not get one.
inside=()
if [[ -n ${KILN_OWN_NETWORK:-} ]] && unshare -rn true; then inside=(unshare -rn); fi
exec "${inside[@]}" "$prefix/bin/python" -m pytest -p no:cacheprovider -q -s --basetemp "$TEST_TMPDIR/pytest" "${@:2}"
