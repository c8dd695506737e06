"""Running a network on fixed noise, to inspect it and to recognize it later."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from mnist_torch.errors import UserError, get_first_line
from mnist_torch.models.classifier import Classifier, InputLayout, ModelSpec, get_leading_output, use_eval_mode

PROBE_BATCH_SIZE = 3
PROBE_REPEAT_TOLERANCE = 1e-4
SHAPE_ERRORS = (RuntimeError, ValueError, AssertionError, IndexError)


def compute_probe_logits(model: Classifier) -> Tensor | None:
    """Return the logits for the fixed noise, or None if they are not deterministic. A checkpoint's `trial`."""
    with use_probe_input(model, model.spec) as images:
        images = images.to(next(model.parameters()).device)
        first, second = (model(images.clone()).float().cpu() for _ in range(2))
    return first if torch.allclose(first, second, atol=PROBE_REPEAT_TOLERANCE) else None


@contextmanager
def use_probe_input(module: nn.Module, spec: ModelSpec) -> Iterator[Tensor]:
    """Yield the noise images, with `module` in evaluation mode. Its buffers are restored afterwards."""
    buffers = {name: buffer.clone() for name, buffer in module.named_buffers() if not is_lazy(buffer)}
    with torch.no_grad(), use_eval_mode(module):
        yield torch.rand(PROBE_BATCH_SIZE, 1, *spec.image_size, generator=torch.Generator().manual_seed(0))
        for name, buffer in module.named_buffers():
            buffer.copy_(buffers.get(name, buffer))


def find_input_layout(network: nn.Module, images: Tensor) -> tuple[InputLayout, Any]:
    """Return the first layout for which `network` returns a row for each image, and that output.

    If there is none, the result is that of the first layout on which it runs, for the caller to reject.

    Raises:
        UserError: If it fails on `images` in every layout.
    """
    errors, mismatches = [], []
    for layout in InputLayout:
        try:
            output = network(layout.reshape_images(images.clone()))
        except Exception as error:
            if layout is InputLayout.IMAGES and not isinstance(error, SHAPE_ERRORS):
                raise  # a bug in the network rather than a shape mismatch, so the user needs its traceback
            errors.append(error)
            continue
        logits = get_leading_output(output)
        if isinstance(logits, Tensor) and logits.ndim == 2 and len(logits) == len(images):
            return layout, output
        if layout is not InputLayout.ROWS:  # which Conv2d would take as one image with B channels
            mismatches.append((layout, output))
    if mismatches:
        return mismatches[0]
    shape = ", ".join(map(str, images.shape[1:]))
    raise UserError(f"the model fails on a batch of images (B, {shape}): {get_first_line(errors[0])}") from errors[0]
