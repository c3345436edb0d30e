"""Packs the runtime, a bundle for each case, and the script that checks and times them."""

import argparse
import lzma
import sys
import tarfile
import tempfile
from pathlib import Path

import torch

from cases import CASES
from kiln_python import BUILT, compile_model

MOST_BYTES = 50_000_000
HERE = Path(__file__).parent
CARRIED = [
    BUILT / "runtime/libkiln_runtime.so",
    *(HERE / name for name in ["cases.py", "networks.py", "torch_session.py", "run_kit.py"]),
    HERE.parents[1] / "benchmarks/tables.py",
]


def build(name: str, folder: Path, *flags: str | Path) -> Path:
    case = CASES[name]
    inputs = case.inputs()
    model, bundle = folder / f"{name}.onnx", folder / f"{name}.kiln"
    names = [f"x{i}" for i in range(len(inputs))]
    torch.onnx.export(
        case.module(), inputs, model, input_names=names, opset_version=20, verbose=False
    )
    compile_model(model, bundle, "--store", folder / "store", *case.flags, *flags)
    return bundle


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kit", type=Path, metavar="KIT.tar.xz")
    parser.add_argument("names", nargs="*", default=list(CASES), metavar="CASE")
    parser.add_argument("--target", default="cuda-sm_90")
    parser.add_argument("--dump", type=Path, metavar="DIR", help="as for kiln compile")
    arguments = parser.parse_args()
    flags = ["--target", arguments.target, *(["--dump", arguments.dump] if arguments.dump else [])]
    with (
        lzma.open(arguments.kit, "wb", preset=1) as packed,
        tarfile.open(fileobj=packed, mode="w|", dereference=True) as kit,
    ):
        for path in CARRIED:
            kit.add(path, f"kiln-kit/{path.name}")
        for name in arguments.names:
            with tempfile.TemporaryDirectory() as folder:
                kit.add(build(name, Path(folder), *flags), f"kiln-kit/{name}.kiln")
    size = arguments.kit.stat().st_size
    print(f"{arguments.kit}: {size / 1e6:.1f} MB")
    if size > MOST_BYTES:
        sys.exit(f"that is more than {MOST_BYTES / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
