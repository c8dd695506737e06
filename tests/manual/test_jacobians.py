import numpy as np

from mnist_torch.manual import jacobians, network
from tests.helpers.datasets import encode_one_hot, load_mnist_subset


def test_jacobian_chain_on_mnist_equals_matrix_form():
    rng = np.random.default_rng(0)
    weights = {"W1": rng.normal(0, 0.1, (784, 10)), "b1": rng.normal(size=10)}
    images, labels, *_ = load_mnist_subset(train_count=16)
    x = images.reshape(16, 784) / 255
    t = encode_one_hot(labels)

    actual = jacobians.compute_gradients(weights, x, t)
    expected = network.compute_gradients(weights, x, t)
    for name in ("W1", "b1"):
        np.testing.assert_allclose(actual[name], expected[name], atol=1e-14)
