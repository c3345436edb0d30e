#!/usr/bin/env bash
# Usage: tests/compatibility/write.sh
# Writes every format as this Kiln does, into a new folder that is named after its version.
set -euo pipefail

here=$(dirname "$(readlink -f "$0")")
# A store records the user's and the host's names and the models' paths, which should not be this machine's.
[[ $(uname -n) == fixture ]] ||
  exec unshare --map-root-user --uts sh -c 'hostname fixture && exec "$@"' sh "$0"
export USER=fixture
unset SUDO_USER
kiln=$here/../../bazel-bin/tools/kiln
out=$here/$(<"$here/../../VERSION")
mkdir "$out"
cd "$(mktemp --directory /tmp/kiln-XXXX)"
trap 'rm -rf "$PWD"' EXIT
cp "$here"/*.onnxtxt .

compile=(model.onnxtxt --target x86-64-v2 --store store)
"$kiln" keys signing release
"$kiln" keys create reader --role reader --team vision --store store
"$kiln" store limit 1GB --store store
"$kiln" tune model.onnxtxt --at batch=4 --budget 20s --store store
"$kiln" compile model.onnxtxt -o tuned.kiln --store store --report tuned.json
"$kiln" compile model.onnxtxt -o cuda.kiln --store store --target cuda-sm_80
"$kiln" compile deep.onnxtxt -o "$out/cuda-split.kiln" --store other --target cuda-sm_80
"$kiln" compile "${compile[@]}" -o cpu.kiln --report report.json
"$kiln" compile "${compile[@]}" --format onnxruntime -o "$out/model_ctx.onnx"
"$kiln" sign cpu.kiln --signing-key release.pem
"$kiln" compile "${compile[@]}" --target x86-64-v4 --universal -o universal.kiln
"$kiln" compile "$here/adapted/model.onnx" --adapter "$here/adapted" --adapter-slots "${compile[@]:1}" \
  -o "$out/shared.kiln" --shared-weights "$out/weights"
"$kiln" sign "$out/shared.kiln" --signing-key release.pem
cp release.pub "$out/shared.pub"
"$kiln" publish cpu.kiln cuda.kiln model:stable --store store --team vision
"$kiln" submit "${compile[@]}" --team vision >build
"$kiln" wait "$(<build)" --store store --team vision
"$kiln" store export cache.kilnstore --signing-key release.pem --store store
"$kiln" store backup backups --store store
PYTHONPATH=$here/../../benchmarks PYTHONDONTWRITEBYTECODE=1 unshare --net \
  "$("$here/../../tools/environment" services)/bin/python" "$here/write_engines.py" store "$out"

tar --create --gzip --file store.tar.gz --exclude='LOG*' --exclude='*.socket' --exclude=reserve store
tar --create --gzip --file backups.tar.gz backups
cp build cache.kilnstore cpu.kiln cuda.kiln reader.key release.pub report.json tuned.json \
  universal.kiln store.tar.gz backups.tar.gz "$out"
