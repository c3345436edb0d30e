"""Copies the built programs, the toolchain's libraries that they load, and their licences."""

import json
import re
import shutil
import subprocess
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
COMMAND = "tools/kiln"
RUNTIMES = ["runtime/libkiln_runtime.so", "integrations/onnxruntime/libkiln_onnxruntime.so"]
VERSION = (ROOT / "VERSION").read_text().strip()

# Loaded only for a CUDA target, so no linker names them.
CUDA_FILES = ["targets/x86_64-linux/lib/libnvJitLink.so.13", "nvvm/libdevice/libdevice.10.bc"]
# The packages whose code is linked or compiled in.
INSIDE_RUNTIME = ["capnproto", "libgcc", "libstdcxx", "nlohmann_json", "onnxruntime-cpp", "xxhash"]
INSIDE_COMMAND = [
    *INSIDE_RUNTIME,
    *("cli11", "cpp-httplib", "cppzmq", "indicators", "llvmdev", "rocksdb", "tomlplusplus"),
]


@cache
def prefix(environment: str = "libraries") -> Path:
    return Path(
        subprocess.check_output([ROOT / "tools/environment", environment], text=True).rstrip("\n")
    )


@cache
def packages() -> dict[str, dict[str, Any]]:
    headers = prefix("onnxruntime").glob("conda-meta/onnxruntime-cpp-*.json")
    records = (json.loads(x.read_bytes()) for x in [*prefix().glob("conda-meta/*.json"), *headers])
    return {record["name"]: record for record in records}


def copy_program(source: Path, copy: Path) -> None:
    """Libraries have the toolchain's folder compiled in, and look there for settings and plug-ins.
    On another machine anyone might own that folder, so a name of equal length takes its place."""
    folder = bytes(prefix())
    copy.parent.mkdir(parents=True, exist_ok=True)
    copy.write_bytes(source.read_bytes().replace(folder, b"/nonexistent".ljust(len(folder), b"/")))
    copy.chmod(0o755)


def libraries_of(program: Path) -> list[Path]:
    listing = subprocess.check_output(["/usr/bin/ldd", program], text=True, env={})
    if "not found" in listing:
        raise RuntimeError(f"{program} lacks a library:\n{listing}")
    found = map(Path, re.findall(r" => (.+) \(0x", listing))
    return [library for library in found if library.is_relative_to(prefix())]


def owners_of(files: Iterable[Path]) -> set[str]:
    owners = {file: name for name, record in packages().items() for file in record["files"]}
    return {owners[str(file.resolve().relative_to(prefix().resolve()))] for file in files}


def unpacked_licences(record: dict[str, Any]) -> Path:
    return Path(record["extracted_package_dir"], "info/licenses")


def licence_files(record: dict[str, Any]) -> dict[Path, Path]:
    """By their names in a package. Some are installed, and the rest in the installer's cache."""
    unpacked = unpacked_licences(record)
    files = {x.relative_to(unpacked): x for x in unpacked.rglob("*") if x.is_file()}
    for file in map(Path, record["files"]):
        if file.is_relative_to("share/licenses"):
            files[Path(file.name)] = prefix() / file
    if record["license"].startswith("GPL-3.0"):  # GCC's packages hold only the exception to it.
        files[Path("COPYING3")] = unpacked_licences(packages()["binutils_linux-64"]) / "COPYING3"
    if not files:
        raise RuntimeError(
            f"the licence of {record['name']} is not in {unpacked}; if the installer's cache was "
            f"cleaned, remove {prefix()} and build again"
        )
    return files


def copy_licences(names: Iterable[str], folder: Path) -> None:
    lines = []
    for name in sorted(names):
        record = packages()[name]
        lines.append(f"{name} {record['version']}: {record['license']}\n")
        for relative, file in licence_files(record).items():
            (folder / name / relative).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, folder / name / relative)
    (folder / "INDEX").write_text("".join(lines))


def copy_runtime(built: Path, folder: Path, licences: Path) -> None:
    """Copies the runtime, and the plugin for ONNX Runtime."""
    for library in (built / name for name in RUNTIMES):
        if needed := libraries_of(library):
            raise RuntimeError(f"{library.name} must need only glibc, and it needs {needed}")
        copy_program(library, folder / library.name)
    copy_licences(INSIDE_RUNTIME, licences)


def copy_command(built: Path, folder: Path, licences: Path) -> None:
    """Makes bin/kiln and lib/kiln/."""
    copy_program(built / COMMAND, folder / "bin/kiln")
    files = {library.name: library for library in libraries_of(built / COMMAND)}
    files |= {name: prefix() / name for name in CUDA_FILES}
    for name, file in files.items():
        copy_program(file, folder / "lib/kiln" / name)
    copy_licences({*INSIDE_COMMAND, *owners_of(files.values())}, licences)
