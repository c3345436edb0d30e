"""Compiles or runs one model with one peer compiler, and prints the figure.

Each call is a process of its own, so that a crash or a hang costs one cell of a table.
"""

import argparse
import importlib
import os
import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import onnx

from kiln_python import TOLERANCE, relative_error
from timing import seconds_of

IREE_LEAST_OPSET = 17
MOST_RUNS = 15
RUN_SECONDS = 2
IREE_FOR_CPU = [
    "--iree-hal-target-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
    "--iree-opt-level=O2",
    "--iree-opt-data-tiling",
    "--iree-llvmcpu-stack-allocation-limit=262144",
]
IREE_FOR_CUDA = ["--iree-hal-target-device=cuda", "--iree-cuda-target=sm_80", "--iree-opt-level=O2"]
# Freezing folds the weights and packs them for oneDNN and MKL. It applies only under no_grad.
INDUCTOR_CONFIGS = {"freezing": True}

Runner = Callable[[], np.ndarray]


@dataclass
class Job:
    name: str
    model: Path  # With fixed shapes.
    folder: Path  # Holds inputs.npz and expected.npy, and gets the result.
    retrained: bool

    def inputs(self) -> list[np.ndarray]:
        arrays = np.load(self.folder / "inputs.npz")
        ports = onnx.load(self.model, load_external_data=False).graph.input
        return [arrays[port.name] for port in ports]


def compile_with_iree(job: Job, flags: list[str] = IREE_FOR_CPU) -> float:
    from iree import compiler
    from iree.compiler import ir
    from iree.compiler.extras import onnx_importer

    def build() -> None:
        model = onnx.load(job.model)
        if max(opset.version for opset in model.opset_import) < IREE_LEAST_OPSET:
            model = onnx.version_converter.convert_version(model, IREE_LEAST_OPSET)
        info = onnx_importer.ModelInfo(onnx.shape_inference.infer_shapes(model, data_prop=True))
        module = info.create_module(context=ir.Context()).operation
        onnx_importer.NodeImporter.define_function(info.main_graph, module).import_all()
        with (job.folder / "model.mlirbc").open("wb") as file:
            module.write_bytecode(file)
        compiler.compile_file(
            str(job.folder / "model.mlirbc"),
            output_file=str(job.folder / "model.vmfb"),
            extra_args=flags,
        )

    return seconds_of(build)


def load_iree(job: Job, threads: int) -> Runner:
    from iree import runtime

    runtime.flags.parse_flags(f"--task_topology_group_count={threads}")
    module = runtime.load_vm_flatbuffer_file(
        str(job.folder / "model.vmfb"), driver="local-task" if threads > 1 else "local-sync"
    )
    entry = module[next(name for name in module.vm_module.function_names if "$" not in name)]
    inputs = job.inputs()
    return lambda: entry(*inputs).to_host()


def compile_with_tvm(job: Job) -> float:
    import tvm
    from tvm.relax.frontend.onnx import from_onnx

    def build() -> None:
        module = from_onnx(onnx.load(job.model))
        module = tvm.relax.transform.DecomposeOpsForInference()(module)
        module = tvm.relax.get_pipeline("zero")(module)
        cpu = tvm.target.codegen.llvm_get_system_cpu()
        program = tvm.compile(module, tvm.target.Target({"kind": "llvm", "mcpu": cpu}))
        program.export_library(str(job.folder / "model.so"))

    return seconds_of(build)


def load_tvm(job: Job, threads: int) -> Runner:
    os.environ["TVM_NUM_THREADS"] = str(threads)
    import tvm

    library = tvm.runtime.load_module(str(job.folder / "model.so"))
    entry = importlib.import_module("tvm.relax").VirtualMachine(library, tvm.cpu())["main"]
    inputs = [tvm.runtime.tensor(x) for x in job.inputs()]
    return lambda: entry(*inputs).numpy()


def compile_with_inductor(job: Job) -> float:
    """From the exported program. It starts from the PyTorch module, so that is its reference."""
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(job.folder / "cache")
    import torch

    import models

    importlib.import_module("torch._inductor.compile_fx")
    job.folder.mkdir(exist_ok=True)
    module, inputs = models.module(job.name)
    with torch.no_grad():
        for weight in module.parameters() if job.retrained else ():
            weight.mul_(1.001)
        np.savez(job.folder / "arguments.npz", *inputs.values())
        np.save(job.folder / "expected.npy", module(*inputs.values()).numpy())
        program = torch.export.export(module, tuple(inputs.values()))
        build = partial(torch._inductor.aoti_compile_and_package, inductor_configs=INDUCTOR_CONFIGS)
        return seconds_of(partial(build, program, package_path=str(job.folder / "model.pt2")))


def load_inductor(job: Job, threads: int) -> Runner:
    import torch

    importlib.import_module("torch._inductor.codecache")
    torch.set_num_threads(threads)
    entry = torch._inductor.aoti_load_package(str(job.folder / "model.pt2"))
    inputs = [torch.from_numpy(x) for x in np.load(job.folder / "arguments.npz").values()]
    return lambda: entry(*inputs).numpy()


PEERS = {
    "IREE": (compile_with_iree, load_iree),
    "TVM": (compile_with_tvm, load_tvm),
    "AOTInductor": (compile_with_inductor, load_inductor),
}


def checked_milliseconds(job: Job, run: Runner) -> float:
    """The median. A first run that takes longer than all may together is the only one."""
    results = []
    times = [seconds_of(lambda: results.append(run()))]
    error = relative_error(np.load(job.folder / "expected.npy"), results[0])
    if not error <= TOLERANCE:
        sys.exit(f"its result is off by {error:.0e}")
    while sum(times) < RUN_SECONDS and len(times) <= MOST_RUNS:
        times.append(seconds_of(run))
    return 1e3 * statistics.median(times[1:] or times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=[*PEERS, "IREE-CUDA"])
    parser.add_argument("name")
    parser.add_argument("model", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--retrained", action="store_true")
    parser.add_argument("--threads", type=int, help="run what was compiled, on so many")
    arguments = parser.parse_args()
    job = Job(arguments.name, arguments.model, arguments.folder, arguments.retrained)
    if arguments.peer == "IREE-CUDA":
        print(compile_with_iree(job, IREE_FOR_CUDA))
        return
    build, load = PEERS[arguments.peer]
    if arguments.threads:
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: arguments.threads])
        print(checked_milliseconds(job, load(job, arguments.threads)))
    else:
        print(build(job))


if __name__ == "__main__":
    main()
