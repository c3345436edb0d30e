"""Checks the kit's bundles against PyTorch, runs compute-sanitizer on them, and times them."""

import argparse
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

from cases import CASES
from tables import figure, header, row
from torch_session import OUTPUTS_ON_GPU, TorchSession

HERE = Path(__file__).resolve().parent
PARTS = ["check", "sanitize", "time"]
SANITIZERS = ["memcheck", "racecheck", "synccheck", "initcheck"]
ROUNDS, RUNS = 7, 30

Times = dict[str, float | None]


def check(name: str, device: str) -> bool:
    """Against float64. The later runs replay a graph, and must give the same bits."""
    case = CASES[name]
    inputs = [x.to(device) for x in case.inputs()]
    wide = [x.double() if x.is_floating_point() else x for x in inputs]
    module = case.module().double().to(device)
    expected = module(*wide).cpu()
    session = TorchSession(HERE / f"{name}.kiln")
    results = [session.result(inputs) for _ in range(4)]
    error = float((results[0] - expected).abs().max() / expected.abs().max())
    passed = error <= case.tolerance and all(torch.equal(results[0], other) for other in results)
    row(name, f"{error:.1e}", f"{case.tolerance:.0e}", "ok" if passed else "FAILED")
    return passed


def sanitize(names: list[str]) -> bool:
    """The reference runs on the CPU here, so that the tools see only Kiln's kernels."""
    program = shutil.which("compute-sanitizer") or shutil.which(
        "/usr/local/cuda/bin/compute-sanitizer"
    )
    if program is None:
        print("\ncompute-sanitizer is not installed, so nothing was sanitized")
        return True
    header("compute-sanitizer", "outcome")
    statuses = []
    for tool in SANITIZERS:
        command = [program, "--tool", tool, "--error-exitcode", "1", sys.executable, __file__]
        arguments = [*names, "--device=cpu", "--parts", "check"]
        done = subprocess.run([*command, *arguments], capture_output=True, text=True, check=False)
        row(tool, "FAILED" if done.returncode else "ok")
        if done.returncode:
            print(done.stdout[-3000:], done.stderr[-3000:], file=sys.stderr)
        statuses.append(done.returncode)
    return not any(statuses)


def microseconds(action: Callable[[], object], device: str) -> float:
    start = time.perf_counter()
    for _ in range(RUNS):
        action()
    torch.get_device_module(device).synchronize()
    return 1e6 * (time.perf_counter() - start) / RUNS


def time_case(name: str, device: str) -> Times:
    case = CASES[name]
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = case.tf32
    inputs = [x.to(device) for x in case.inputs()]
    module = case.module().to(device)
    # A graph's copies of its inputs would count against a kernel that only moves memory.
    mode = "reduce-overhead" if len(list(module.parameters())) > 2 else "default"
    actions: dict[str, Callable[[], object]] = {
        "Kiln": TorchSession(HERE / f"{name}.kiln").runner(inputs, OUTPUTS_ON_GPU),
        "eager": partial(module, *inputs),
        "torch.compile": partial(torch.compile(module, mode=mode), *inputs),
        "copy": partial(torch.empty_like(inputs[0]).copy_, inputs[0]),
    }
    try:
        actions["torch.compile"]()
    except RuntimeError as error:
        print(f"torch.compile fails on {name}: {error}"[:1000], file=sys.stderr)
        del actions["torch.compile"]
    rounds = [[microseconds(action, device) for action in actions.values()] for _ in range(ROUNDS)]
    return dict(zip(actions, map(statistics.median, zip(*rounds, strict=True)), strict=True))


def print_targets(times: dict[str, Times]) -> None:
    def ratio(title: str, name: str, peer: float | None, target: float) -> None:
        if own := times.get(name, {}).get("Kiln"):
            row(f"{name} against {title}", figure(peer and peer / own), figure(target))

    header("speed", "ratio", "its target")
    for name, own in times.items():
        if name in ("softmax", "layer_norm", "rms_norm"):
            ratio("a copy", name, own["copy"], 0.85)
        elif name == "rms_norm_unfused":
            ratio("its separate operators", "rms_norm", own["Kiln"], 4)
        elif name == "matmul":
            ratio("cuBLAS", name, own["eager"], 0.6)
        else:
            ratio("torch.compile", name, own.get("torch.compile"), 1)


def main() -> None:
    packed = [name for name in CASES if (HERE / f"{name}.kiln").exists()]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=packed, metavar="CASE")
    parser.add_argument("--parts", nargs="*", choices=PARTS, default=PARTS)
    parser.add_argument(
        "--device", default="cuda", choices=["cuda", "cpu"], help="for PyTorch's side"
    )
    arguments = parser.parse_args()
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    if arguments.device == "cuda":
        print(torch.cuda.get_device_name(), "with PyTorch", torch.__version__)
    passed = []
    if "check" in arguments.parts:
        header("case", "error", "its limit", "outcome")
        passed += [check(name, arguments.device) for name in arguments.names]
    if "sanitize" in arguments.parts:
        passed.append(sanitize([name for name in packed if name.startswith("small_")]))
    if "time" in arguments.parts and all(passed):
        header("microseconds", "Kiln", "eager", "torch.compile")
        times = {}
        for name in arguments.names:
            own = times[name] = time_case(name, arguments.device)
            row(name, *(figure(own.get(system)) for system in ("Kiln", "eager", "torch.compile")))
        print_targets(times)
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
