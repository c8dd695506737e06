"""`trainer.grad_clip_norm`."""

from torch import nn

from mnist_torch.optim.fused import match_memory_layout
from mnist_torch.optim.protocol import Gradients


def clip_gradients(gradients: Gradients, max_norm: float | None) -> Gradients:
    """Return gradients whose total L2 norm is at most `max_norm`, as `torch.nn.utils.clip_grad_norm_` computes them."""
    if max_norm is None:
        return gradients
    total_norm = nn.utils.get_total_norm([gradient for gradient in gradients if gradient is not None])
    scale = (max_norm / (total_norm + 1e-6)).clamp(max=1)
    # Not in place: autograd may return one tensor for two parameters.
    return [None if gradient is None else match_memory_layout(gradient * scale, gradient) for gradient in gradients]
