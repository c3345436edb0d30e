"""Tunes one model with TVM's MetaSchedule for a given time, and prints the seconds that it took.

It leaves model.so in the folder, as peer_compilers.py does for TVM.
"""

import argparse
import importlib
import os
import sys
import time
import types
from pathlib import Path
from typing import Any

import onnx
import tvm
from tvm.ir.utils import derived_object
from tvm.relax import transform
from tvm.relax.frontend.onnx import from_onnx
from tvm.s_tir import meta_schedule

# With the defaults, 64 and 512, ten minutes on two cores would not reach every kernel once.
TRIALS_PER_ROUND = 8
POPULATION = 64


def skip_other_intrinsics() -> None:
    """Each of TVM's processes would spend minutes of the budget parsing those of other machines."""
    package = types.ModuleType("tvm.s_tir.tensor_intrin")
    package.__path__ = [str(Path(tvm.s_tir.__file__).with_name("tensor_intrin"))]
    sys.modules[package.__name__] = package
    importlib.import_module(package.__name__ + ".x86")


def hide_torch(folder: Path) -> None:
    """TVM starts processes for each round, and each would spend seconds importing it."""
    (folder / "hidden").mkdir(exist_ok=True)
    (folder / "hidden/torch.py").write_text("raise ImportError\n")
    os.environ["PYTHONPATH"] = str(folder / "hidden")


def tune(module: tvm.IRModule, target: tvm.target.Target, folder: Path, seconds: float) -> None:
    end = time.monotonic() + seconds

    @derived_object
    class Deadline(meta_schedule.measure_callback.PyMeasureCallback):  # type: ignore[misc]
        def apply(self, *_: Any) -> None:
            if time.monotonic() > end:
                raise TimeoutError

    cpus = len(os.sched_getaffinity(0))
    try:
        meta_schedule.relax_integration.tune_relax(
            module,
            {},
            target,
            str(folder),
            max_trials_global=10**6,
            num_trials_per_iter=TRIALS_PER_ROUND,
            builder=meta_schedule.builder.LocalBuilder(
                max_workers=cpus, initializer=skip_other_intrinsics
            ),
            strategy=meta_schedule.search_strategy.EvolutionarySearch(
                population_size=POPULATION, init_min_unmeasured=TRIALS_PER_ROUND
            ),
            measure_callbacks=[*meta_schedule.MeasureCallback.create("default"), Deadline()],
        )
    except RuntimeError:  # TVM makes one of whatever a callback raises.
        if time.monotonic() < end:
            raise


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("seconds", type=float)
    arguments = parser.parse_args()
    os.environ["TVM_NUM_THREADS"] = "1"
    hide_torch(arguments.folder)
    skip_other_intrinsics()
    cpu = tvm.target.codegen.llvm_get_system_cpu()
    target = tvm.target.Target({"kind": "llvm", "mcpu": cpu, "num-cores": 1})
    with target:
        module = transform.DecomposeOpsForInference()(from_onnx(onnx.load(arguments.model)))
        module = tvm.relax.get_pipeline("zero")(transform.CanonicalizeBindings()(module))
        module = transform.AttachAttrLayoutFreeBuffers()(module)
    start = time.monotonic()
    tune(module, target, arguments.folder, arguments.seconds)
    seconds = time.monotonic() - start
    with target:
        module = transform.MetaScheduleApplyDatabase(str(arguments.folder))(module)
        module = transform.FoldConstant()(transform.SplitLayoutRewritePreproc()(module))
    tvm.compile(module, target).export_library(str(arguments.folder / "model.so"))
    print(seconds)


if __name__ == "__main__":
    main()
