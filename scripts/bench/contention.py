"""Run a Python command under CPU contention: `python -m bench.contention duplicate|busy_loop ARGUMENT ...`."""

import subprocess
import sys
import tempfile

BUSY_LOOP = ("-c", "while True: pass")


def main(load_type: str, *arguments: str) -> None:
    """Run `python ARGUMENTS` beside a `duplicate` of itself, or beside a `busy_loop` that occupies one core."""
    background_arguments = arguments if load_type == "duplicate" else BUSY_LOOP
    with (
        tempfile.TemporaryDirectory() as directory,
        subprocess.Popen([sys.executable, *background_arguments], cwd=directory) as background_process,
    ):
        try:
            subprocess.run([sys.executable, *arguments], check=True)
        finally:
            background_process.kill()


if __name__ == "__main__":
    main(*sys.argv[1:])
