"""Cases that a whole network's gradients do not cover: tie-breaking, and a first convolution's bias and input."""

import numpy as np
import torch
import torch.nn.functional as F
from hypothesis import assume, given
from hypothesis import strategies as st

from mnist_torch.manual.convolution import Convolution, MaxPool

MAP_SIZES = st.tuples(st.integers(1, 9), st.integers(1, 9))


def to_channels_last(maps):
    return maps.detach().movedim(1, -1).numpy()


def assert_matches_torch(layer, x, output, delta):
    output.backward(delta)
    dL_dx = layer.backward(to_channels_last(x), to_channels_last(delta))
    np.testing.assert_allclose(layer.forward(to_channels_last(x)), to_channels_last(output), atol=1e-12)
    np.testing.assert_allclose(dL_dx, to_channels_last(x.grad), atol=1e-12)


@given(map_size=MAP_SIZES, size=st.integers(1, 5), stride=st.integers(1, 4), padding=st.integers(0, 3))
def test_convolution_any_geometry_matches_torch(map_size, size, stride, padding):
    assume(min(map_size) + 2 * padding >= size)
    torch.manual_seed(0)
    x = torch.randn(2, 3, *map_size, dtype=torch.float64, requires_grad=True)
    W = torch.randn(4, 3, size, size, dtype=torch.float64, requires_grad=True)
    b = torch.randn(4, dtype=torch.float64, requires_grad=True)
    layer = Convolution(W.detach().permute(2, 3, 1, 0).numpy(), b.detach().numpy(), stride, padding)
    output = F.conv2d(x, W, b, stride, padding)
    delta = torch.randn_like(output)

    assert_matches_torch(layer, x, output, delta)
    gradients = layer.compute_gradients(to_channels_last(x), to_channels_last(delta))
    np.testing.assert_allclose(gradients["W"], W.grad.permute(2, 3, 1, 0).numpy(), atol=1e-12)
    np.testing.assert_allclose(gradients["b"], b.grad.numpy(), atol=1e-12)


@given(map_size=MAP_SIZES, size=st.integers(1, 4))
def test_max_pool_tied_negative_values_matches_torch(map_size, size):
    torch.manual_seed(0)
    x = torch.randint(-3, 0, (2, 3, *map_size)).double().requires_grad_()
    output = F.max_pool2d(x, size, ceil_mode=True)
    assert_matches_torch(MaxPool(size), x, output, torch.randn_like(output))
