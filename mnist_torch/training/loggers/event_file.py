"""A writer for TensorBoard's event file format."""

import io
import math
import struct
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np
from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams import api_pb2, metadata, plugin_data_pb2
from torch import Tensor

HISTOGRAM_BIN_COUNT = 40
PNG_COMPRESSION_LEVEL = 1
TFRECORD_CRC_MASK_DELTA = 0xA282EAD8


class EventFileWriter:
    """Writes events in the calling thread, whereas `SummaryWriter` uses a background thread.

    Events are therefore on disk before the checkpoint that follows them. One event also carries all scalars of a step.

    Args:
        directory: Where to create the file.
        completed_step_count: The step after which training resumes, or 0 for a new run.
    """

    def __init__(self, directory: Path, completed_step_count: int) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self._file = (directory / f"events.out.tfevents.{time.time():.6f}").open("xb")
        self.write_event(0, file_version="brain.Event:2")
        # TensorBoard discards the events that an earlier, killed process wrote from this step on.
        first_step = completed_step_count + 1 if completed_step_count else 0
        self.write_event(first_step, session_log=SessionLog(status=SessionLog.START))

    def write_scalars(self, step: int, values: dict[str, float]) -> None:
        """Write one event with a value for each tag."""
        summary_values = [{"tag": tag, "simple_value": value} for tag, value in values.items()]
        self.write_event(step, summary={"value": summary_values})

    def write_image(self, step: int, tag: str, image: Image.Image) -> None:
        """Write `image` as a PNG."""
        png = io.BytesIO()
        image.save(png, "PNG", compress_level=PNG_COMPRESSION_LEVEL)
        encoded_image = Summary.Image(height=image.height, width=image.width, encoded_image_string=png.getvalue())
        self.write_event(step, summary={"value": [{"tag": tag, "image": encoded_image}]})

    def write_text(self, step: int, tag: str, markdown: str) -> None:
        """Write an entry of the Text tab."""
        tensor = {"dtype": "DT_STRING", "string_val": [markdown.encode()]}
        value = {"tag": tag, "tensor": tensor, "metadata": {"plugin_data": {"plugin_name": "text"}}}
        self.write_event(step, summary={"value": [value]})

    def write_histogram(self, step: int, tag: str, values: Tensor) -> None:
        """Write a histogram of `values`, which must be on the CPU. Write nothing if one is not finite, or if empty."""
        if not values.numel():
            return
        # torch's `summary.histogram` calls NumPy's BLAS, whose threads then busy-wait on the cores that training needs.
        minimum, maximum = (bound.item() for bound in values.aminmax())
        if not math.isfinite(maximum - minimum):
            return
        values = values.double()
        low, high = (minimum, maximum) if minimum < maximum else (minimum - 0.5, maximum + 0.5)
        counts = values.histc(HISTOGRAM_BIN_COUNT, low, high)
        histogram = {
            "min": minimum,
            "max": maximum,
            "num": values.numel(),
            "sum": values.sum().item(),
            "sum_squares": values.square().sum().item(),
            "bucket_limit": np.linspace(low, high, HISTOGRAM_BIN_COUNT + 1).tolist(),
            "bucket": [0, *counts.tolist()],  # only right edges are stored, so an empty bin marks the left edge
        }
        self.write_event(step, summary={"value": [{"tag": tag, "histo": histogram}]})

    def write_hyperparameters(self, step: int, values: Mapping[str, float | str]) -> None:
        """Write a finished HParams session. There is no experiment summary, which would fix all runs' columns."""
        start, end = plugin_data_pb2.HParamsPluginData(), plugin_data_pb2.HParamsPluginData()
        for name, value in values.items():
            if isinstance(value, str):
                start.session_start_info.hparams[name].string_value = value.encode(errors="replace").decode()
            else:
                start.session_start_info.hparams[name].number_value = value
        end.session_end_info.status = api_pb2.STATUS_SUCCESS
        for tag, content in ((metadata.SESSION_START_INFO_TAG, start), (metadata.SESSION_END_INFO_TAG, end)):
            self.write_event(
                step, summary={"value": [{"tag": tag, "metadata": metadata.create_summary_metadata(content)}]}
            )

    def write_event(self, step: int, **fields: Any) -> None:
        """Write one TFRecord that contains an `Event` protocol buffer with these fields."""
        event = Event(wall_time=time.time(), step=step, **fields).SerializeToString()
        self._file.write(_append_checksum(struct.pack("<Q", len(event))) + _append_checksum(event))

    def flush(self) -> None:
        self._file.flush()

    def close(self) -> None:
        self._file.close()


def _append_checksum(data: bytes) -> bytes:
    """Append TFRecord's masked CRC-32C. TensorBoard's pure-Python version would take a tenth of a small run's time."""
    crc = google_crc32c.value(data)
    rotated_crc = crc >> 15 | crc << 17
    return data + struct.pack("<I", (rotated_crc + TFRECORD_CRC_MASK_DELTA) % 2**32)
