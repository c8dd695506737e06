"""Benchmark mnist_torch against other libraries, and print the tables in Markdown."""

import argparse
import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

from bench.sections import DEFAULT_SECTIONS, SECTIONS

LEGEND = """Each time is the median (minimum to maximum) of interleaved runs, each in a new process.
work: for training, from building the model to the last update, after imports and data loading; otherwise, the named
      call. For mnist_torch it includes validation, logging and checkpointing; for a baseline, none of those.
whole command: from Python's start to its exit, including imports, data loading and test evaluation."""


def get_processor_name() -> str:
    cpu_info = Path("/proc/cpuinfo")
    match = re.search(r"model name\s*: (.*)", cpu_info.read_text()) if cpu_info.exists() else None
    return match[1] if match else platform.machine()


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/benchmark", description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)} (default: the first six)")
    parser.add_argument("--runs", type=int, default=3, help="the number of runs of each program (default: 3)")
    arguments = parser.parse_args()
    unknown_sections = [name for name in arguments.sections if name not in SECTIONS]
    if unknown_sections:
        parser.error(f"sections: expected any of {', '.join(SECTIONS)}, got {', '.join(unknown_sections)}")

    hardware = f"{get_processor_name()}, {os.cpu_count()} cores"
    software = f"Python {platform.python_version()}, torch {version('torch')}"
    print(f"{hardware}; {software}; {arguments.runs} runs unless a title says otherwise")
    print(LEGEND, flush=True)
    for name in arguments.sections or DEFAULT_SECTIONS:
        SECTIONS[name](arguments.runs)


if __name__ == "__main__":
    main()
