"""Helpers of the timed programs. Imports are minimal, because they count toward each program's wall time."""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

METRICS_FILE_NAME = "metrics.json"  # the file that a run of mnist_torch writes
MAX_RSS_UNITS_PER_MB = 2**20 if sys.platform == "darwin" else 2**10  # ru_maxrss is bytes on macOS, KiB on Linux


def measure_seconds(function: Callable[[], object]) -> float:
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def write_metrics(**metrics: float) -> None:
    """Write a program's results to the working directory, where `runner.run_command` reads them."""
    Path(METRICS_FILE_NAME).write_text(json.dumps(metrics))


def dispatch_function(namespace: dict[str, Any]) -> None:
    """Call a function of `namespace` as the command line specifies: `FUNCTION SEED [ARGUMENT ...]`."""
    function_name, seed, *arguments = sys.argv[1:]
    namespace[function_name](int(seed), *arguments)
