"""Hatchling's hook for both wheels: builds with Bazel, and adds the native files."""

import runpy
import shutil
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# Hatchling loads this file by its path, so its neighbour cannot be imported.
native = SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("native_files.py"))))


def build(targets: list[str], scratch: Path) -> Path:
    """Returns the folder of the results. pip's own clone leaves no server and no outputs behind."""
    if (native.ROOT / "bazel-bin").exists():
        start, link = [], "bazel-"
    else:
        start, link = ["--batch", f"--output_base={scratch / 'bazel'}"], f"{scratch}/bazel-"
    bazel = [native.ROOT / "tools/bazel", *start, "build", f"--symlink_prefix={link}", *targets]
    subprocess.run(bazel, cwd=native.ROOT, check=True)
    return Path(native.ROOT, link + "bin")


class NativeFiles(BuildHookInterface):  # type: ignore[misc, unused-ignore]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            raise RuntimeError("docs/contributing.md says how to use the package from a checkout")
        self._scratch = tempfile.TemporaryDirectory(prefix="kiln-wheel-")
        scratch, sources = Path(self._scratch.name), native.ROOT / "python"
        files, licences = scratch / "files", scratch / "licenses"
        alone = self.metadata.name == "kiln-runtime"
        targets = [
            "//runtime:libkiln_runtime.so",
            "//integrations/onnxruntime:libkiln_onnxruntime.so",
        ]
        targets += [] if alone else ["//tools:kiln"]
        built = build(targets, scratch)

        folders = {"kiln": "kiln", "kiln_command": "kiln_command"}
        for name, source in ({"kiln_runtime": "kiln/runtime"} if alone else folders).items():
            shutil.copytree(sources / source, files / name, ignore=shutil.ignore_patterns("__pyc*"))
        native.copy_runtime(built, files / ("kiln_runtime" if alone else "kiln/runtime"), licences)
        if not alone:
            native.copy_command(built, files / "kiln_command", licences)
        build_data["force_include"] |= {str(folder): folder.name for folder in files.iterdir()}
        build_data["extra_metadata"][str(licences)] = "licenses"
        build_data.update(pure_python=False, tag="py3-none-manylinux_2_28_x86_64")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()
