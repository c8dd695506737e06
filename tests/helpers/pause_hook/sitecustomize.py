"""On a process's PYTHONPATH, pauses its run at a step, so that a signal arrives at that step under any system load."""

import os
import time
from pathlib import Path

from mnist_torch.checkpoint import manager
from mnist_torch.training.batch_buffer import BatchBuffer

PAUSED_MARKER = Path("paused").absolute()
RESUMED_MARKER = Path("resumed").absolute()
TIMEOUT_SECONDS = 240  # so that a failed test leaves no process running

prepare_batch = BatchBuffer.prepare_batch


def prepare_batch_and_pause(buffer, completed_step_count):
    prepare_batch(buffer, completed_step_count)
    # A requeued job finds the marker of its first attempt, and does not pause again.
    if completed_step_count >= int(os.environ["PAUSE_AT_STEP"]) and not PAUSED_MARKER.exists():
        PAUSED_MARKER.touch()
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not RESUMED_MARKER.exists() and time.monotonic() < deadline:
            time.sleep(0.01)


BatchBuffer.prepare_batch = prepare_batch_and_pause
manager.MIN_TRAIN_TO_SAVE_TIME_RATIO = 0  # save at every validation
