#!/usr/bin/env python3
"""Writes compile_commands.json at the root, for clangd and clang-tidy."""

import json
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TRIPLE = "x86_64-conda-linux-gnu"


def output_of(*command: str | Path) -> str:
    return subprocess.check_output(command, cwd=ROOT, text=True).rstrip("\n")


def main() -> None:
    # The schemas' headers are generated.
    output_of(ROOT / "tools/bazel", "build", "--show_result=0", "//protocol/schema")
    prefix = output_of(ROOT / "tools/environment", "libraries")
    onnxruntime = output_of(ROOT / "tools/environment", "onnxruntime")
    flags = [f"--target={TRIPLE}", f"--gcc-toolchain={prefix}"]
    flags += [f"--sysroot={prefix}/{TRIPLE}/sysroot", "-I.", "-Icpp", "-Iruntime"]
    flags += ["-isystem", f"{onnxruntime}/include/onnxruntime/core/session"]
    for folder in ("bazel-bin", f"{prefix}/include", f"{prefix}/targets/x86_64-linux/include"):
        flags += ["-isystem", folder]
    flags += [
        "-DONNX_ML=1",
        "-DONNX_NAMESPACE=onnx",
        "-DSPDLOG_COMPILED_LIB",
        "-DSPDLOG_FMT_EXTERNAL",
    ]
    starts = {".c": ["clang", "-std=c17"], ".cc": ["clang++", "-std=c++20"]}
    sources = output_of("git", "ls-files", "-co", "--exclude-standard", "*.c", "*.cc").splitlines()
    commands = [
        {"directory": str(ROOT), "file": x, "arguments": [*starts[Path(x).suffix], *flags, "-c", x]}
        for x in sources
    ]
    (ROOT / "compile_commands.json").write_text(json.dumps(commands, indent=1))


if __name__ == "__main__":
    main()
