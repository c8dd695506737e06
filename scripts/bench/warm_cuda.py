"""Training times on a GPU after warm-up: `python -m bench.warm_cuda RUN_COUNT`."""

import json
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from bench.baselines import train_record_recipe
from bench.measurement import METRICS_FILE_NAME
from bench.runner import Metrics
from bench.tables import format_accuracy, format_median_range
from mnist_torch import fit

SHORT_PRESETS = [
    "experiment=cnn_fast_gpu",
    "experiment=cnn_fast",
    "model=cnn",
    "experiment=tutorial",
    "model=softmax",
    "experiment=mlp_fast",
    "model=mlp",
]
LONG_PRESETS = ["experiment=mlp_best", "experiment=cnn_best"]  # run once, with no warm-up run
WARM_UP_SEED = 100


def run_preset(preset: str, use_graph: bool, seed: int) -> Metrics:
    result = fit([preset, "trainer.device=cuda", f"trainer.cuda_graph={use_graph}", f"seed={seed}"], quiet=True)
    return {"train_seconds": result.train_seconds, "test_accuracy": result.test_accuracy or 0}


def run_record_recipe(seed: int) -> Metrics:
    train_record_recipe(seed, "cuda")
    return json.loads(Path(METRICS_FILE_NAME).read_text())


def print_row(name: str, runs: list[Metrics]) -> None:
    times = format_median_range([run["train_seconds"] for run in runs], decimal_count=3)
    print(f"| {name} | {format_accuracy(runs)} | {times} |", flush=True)


def main(run_count: int) -> None:
    programs: dict[str, Callable[[int], Metrics]] = {"record recipe": run_record_recipe}
    for preset in SHORT_PRESETS:
        programs[f"{preset}, graph"] = partial(run_preset, preset, True)
        programs[f"{preset}, eager"] = partial(run_preset, preset, False)

    print("\n### Warm, on CUDA\n\n| | test % | work, s |\n|---|---|---|")
    for name, program in programs.items():
        program(WARM_UP_SEED)  # loads the program's kernels
        print_row(name, [program(seed) for seed in range(run_count)])
    for preset in LONG_PRESETS:
        print_row(f"{preset}, graph", [run_preset(preset, use_graph=True, seed=0)])


if __name__ == "__main__":
    main(int(sys.argv[1]))
