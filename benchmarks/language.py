"""Times SmolLM2-135M beside ONNX Runtime GenAI, llama.cpp and ONNX Runtime.

Run it with `benchmarks/run language`. Prefill takes a prompt in one call, and decoding then takes
one token in each. The tokens are fixed, so no time goes to sampling. The runtimes take interleaved
turns.
"""

import argparse
import statistics
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import huggingface_hub
import numpy as np

import decoders
import forms
import language_models
import language_peers
import spread
import tables
import timing
from kiln_python import compile_model, kiln

STEPS = 8  # In one turn of decoding.
DECODING_ROUNDS = 4  # For each round of prefill.
READ_BYTES = 2**29
TOKENS = np.random.default_rng(0).integers(3, 40000, (1, 8192))


class Runner(Protocol):
    def step(self, ids: decoders.Array) -> object: ...
    def reset(self) -> None: ...
    def rewind(self, length: int) -> None: ...


def prefill_seconds(runner: Runner, length: int) -> float:
    runner.reset()
    timing.wait_until_idle()
    return timing.seconds_of(partial(runner.step, TOKENS[:, :length]))


def decoding_seconds(runner: Runner, length: int) -> float:
    timing.wait_until_idle()
    steps = [partial(runner.step, TOKENS[:, i : i + 1]) for i in range(length, length + STEPS)]
    seconds = statistics.median(map(timing.seconds_of, steps))
    runner.rewind(length)
    return seconds


def bandwidth(data: decoders.Array, threads: int) -> float:
    """The bytes a second at which this many threads read memory that no cache holds."""
    with ThreadPoolExecutor(threads) as pool:
        parts = np.split(data, threads)
        return data.nbytes / timing.seconds_of(lambda: list(pool.map(np.max, parts)))


def peers_of(form: str, threads: int, context: int) -> dict[str, list[Runner]]:
    """A peer has several runners if it can be configured in several ways. The fastest counts."""
    path = language_models.model_path("smollm", form)
    if form not in language_models.BUILT:
        return {"ONNX Runtime": [decoders.in_onnxruntime(path, threads)]}
    gguf = language_peers.gguf_path("smollm")
    return {
        "GenAI": [language_peers.GenAi(path, threads, context)],
        "llama.cpp": [language_peers.LlamaCpp(gguf, threads, context, on) for on in (False, True)],
    }


def measure(form: str, bundle: Path, threads: int, length: int, rounds: int) -> None:
    own = decoders.WithState(bundle, threads)
    peers = peers_of(form, threads, length + 2 * STEPS)
    runners: list[Runner] = [own, *(each for variants in peers.values() for each in variants)]
    prefills: dict[Runner, list[float]] = {each: [] for each in runners}
    steps: dict[Runner, list[float]] = {each: [] for each in runners}
    data, rates = np.ones(READ_BYTES // 4, np.int32), []
    for runner in runners:
        prefill_seconds(runner, length)
    for _ in range(rounds):
        for runner in runners:
            prefills[runner].append(prefill_seconds(runner, length))
        for _ in range(DECODING_ROUNDS):
            for runner in runners:
                steps[runner].append(decoding_seconds(runner, length))
            rates.append(bandwidth(data, threads))
        runners.reverse()
    cache = sum(own.state.get(port.name).nbytes for port in own.session.get_states())
    read = bundle.stat().st_size + cache
    share = statistics.median(
        read / time / rate for time, rate in zip(steps[own], rates, strict=True)
    )
    for name, times, tokens in ("prefill", prefills, length), ("decode", steps, 1):
        cells = [tables.figure(tokens / statistics.median(times[own]))]
        for variants in peers.values():
            best = spread.fastest(*(times[each] for each in variants))
            lead = spread.median(spread.ratios(best, times[own]))
            cells += [tables.figure(tokens / statistics.median(best)), str(lead)]
        used = f"{share:.0%} of {statistics.median(rates) / 1e9:.0f} GB/s" if tokens == 1 else ""
        tables.row(f"{name} at {length:,}", threads, *cells, used)


def steps_of(tokens: int, length: int) -> forms.Workload:
    """Times one step of so many tokens, after `length` earlier ones."""

    def workload(session: kiln.Session, keywords: dict[str, Any]) -> timing.Action:
        state = session.new_state()

        def step(start: int, end: int) -> None:
            state.truncate(start)
            feed = {
                "input_ids": TOKENS[:, start:end],
                "attention_mask": np.ones((1, end), np.int64),
            }
            session.run(["logits"], feed, state=state, **keywords)

        if length > 0:
            step(0, length)
        return partial(step, length, length + tokens)

    return workload


def measure_forms(rounds: int) -> None:
    tables.header("time of a step on one thread", *forms.COLUMNS, "size of the universal bundle")
    base = Path(huggingface_hub.hf_hub_download(language_models.SMOLLM, "model.safetensors"))
    model = language_models.model_path("smollm", "genai_int4")
    with tempfile.TemporaryDirectory() as folder:
        built = forms.Forms(model, base, Path(folder), "--state=auto")
        for name, step in ("prefill of 128", steps_of(128, 0)), ("decode at 128", steps_of(1, 128)):
            built.print_row(f"SmolLM2 in 4 bits, {name}", step, rounds, f"{built.growth:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("forms", nargs="*", default=["genai_int4", "dynamo_eager"])
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--lengths", type=int, nargs="+", default=[128, 2048])
    parser.add_argument("--rounds", type=int, default=spread.LEAST_ROUNDS)
    parser.add_argument("--target", default="host")
    parser.add_argument(
        "--variants", action="store_true", help="time the forms of a bundle instead"
    )
    arguments = parser.parse_args()
    if arguments.variants:
        return measure_forms(arguments.rounds)
    for form in arguments.forms:
        peers = ["GenAI", "llama.cpp"] if form in language_models.BUILT else ["ONNX Runtime"]
        columns = [each for peer in peers for each in (peer, "Kiln's lead")]
        tables.header(f"{form}, tokens a second", "threads", "Kiln", *columns, "memory bandwidth")
        with tempfile.TemporaryDirectory() as folder:
            bundle = Path(folder, "model.kiln")
            flags = ["--state=auto", f"--store={folder}/store", f"--target={arguments.target}"]
            compile_model(language_models.model_path("smollm", form), bundle, *flags)
            for threads in arguments.threads:
                for length in arguments.lengths:
                    measure(form, bundle, threads, length, arguments.rounds)


if __name__ == "__main__":
    main()
