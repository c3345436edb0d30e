"""Packs what Bazel has built into the two archives. Run it with tools/package."""

import argparse
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

from native_files import ROOT, VERSION, copy_command, copy_runtime

BUILT = ROOT / "bazel-bin"
HERE = Path(__file__).parent
COMPLETIONS = {
    "bash": "share/bash-completion/completions/kiln",
    "zsh": "share/zsh/site-functions/_kiln",
    "fish": "share/fish/vendor_completions.d/kiln.fish",
}
NOT_FOR_USERS = shutil.ignore_patterns("BUILD", "__pycache__", "*.kiln")
FOR_BUILD_SYSTEMS = {
    "KilnConfig.cmake": "lib/cmake/Kiln",
    "KilnConfigVersion.cmake": "lib/cmake/Kiln",
    "kiln-runtime.pc": "lib/pkgconfig",
}


def write(file: Path, text: str) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)


def add_runtime(folder: Path) -> None:
    copy_runtime(BUILT, folder / "lib", folder / "share/licenses/kiln")
    write(folder / "include/kiln_runtime.h", (ROOT / "runtime/kiln_runtime.h").read_text())
    shutil.copytree(ROOT / "cpp/kiln", folder / "include/kiln")
    for name, place in FOR_BUILD_SYSTEMS.items():
        write(folder / place / name, (HERE / name).read_text().replace("@VERSION@", VERSION))


def add_command(folder: Path) -> None:
    copy_command(BUILT, folder, folder / "share/licenses/kiln")
    for shell, file in COMPLETIONS.items():
        command: list[str | Path] = [folder / "bin/kiln", "completion", shell]
        write(folder / file, subprocess.check_output(command, text=True))
    shutil.copytree(ROOT / "tools/cluster", folder / "share/kiln", ignore=NOT_FOR_USERS)
    for name in ("docs", "examples"):
        shutil.copytree(ROOT / name, folder / "share/doc/kiln" / name, ignore=NOT_FOR_USERS)
    shutil.copy(ROOT / "README.md", folder / "share/doc/kiln")


def anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
    mode = 0o755 if member.mode & 0o100 else 0o644
    return member.replace(uid=0, gid=0, uname="", gname="", mode=mode, deep=False)


def pack(folder: Path, name: str, output: Path) -> None:
    path = output / f"{name}-{VERSION}-linux-x86_64.tar.gz"
    with tarfile.open(path, "w:gz", compresslevel=6) as archive:
        archive.add(folder, f"{name}-{VERSION}", filter=anonymous)
    print(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    output = parser.parse_args().output
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "files")
        add_runtime(folder)
        pack(folder, "kiln-runtime", output)
        add_command(folder)
        pack(folder, "kiln", output)


if __name__ == "__main__":
    main()
