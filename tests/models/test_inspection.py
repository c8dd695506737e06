"""The input and output conventions of custom networks, and the layer that `init=` replaces."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from mnist_torch import UserError, fit, load_model
from mnist_torch.models.classifier import ModelSpec
from mnist_torch.models.custom import find_last_layer
from mnist_torch.models.factory import build_model
from tests.helpers.datasets import load_mnist_subset

SPEC = ModelSpec({"_target_": "custom"}, (28, 28), list("0123456789"))
IMAGES = torch.rand(5, 1, 28, 28, generator=torch.Generator().manual_seed(1))


class Postprocessed(nn.Module):
    """A linear layer whose logits pass through `postprocess(logits, is_training)`."""

    def __init__(self, postprocess, weight_scale=1.0):
        super().__init__()
        self.layer, self.postprocess = nn.Linear(784, 10, bias=False), postprocess
        self.layer.weight.data *= weight_scale

    def forward(self, x):
        return self.postprocess(self.layer(x.flatten(1)), self.training)


class RowLstm(nn.Module):
    def __init__(self, batch_first=True):
        super().__init__()
        self.lstm, self.output = nn.LSTM(28, 8, batch_first=batch_first), nn.Linear(8, 10)

    def forward(self, x):
        return self.output(self.lstm(x)[0][:, -1])


class HeadDeclaredFirst(nn.Module):
    """Its auxiliary head is both declared and called after the head, and `unused` is never called."""

    def __init__(self):
        super().__init__()
        self.head, self.body = nn.Linear(10, 10), nn.LazyLinear(10)
        self.auxiliary, self.unused = nn.Linear(10, 10), nn.Linear(10, 10)

    def forward(self, x):
        features = self.body(x.flatten(1)).relu()
        return self.head(features), self.auxiliary(features)


class CosineHead(nn.Module):
    def __init__(self):
        super().__init__()
        self.head, self.body = nn.Linear(16, 10, bias=False), nn.Linear(784, 16)

    def forward(self, x):
        return F.linear(F.normalize(self.body(x.flatten(1))), F.normalize(self.head.weight))


def make_factory(postprocess, **options):
    return partial(Postprocessed, postprocess, **options)


BATCH_DEPENDENT_NETWORKS = {
    "softmax": (make_factory(lambda z, _: z.softmax(0)), "ends in softmax over the batch"),
    "log_softmax": (make_factory(lambda z, _: z.log_softmax(0)), "ends in log_softmax over the batch"),
    "zero_weights": (make_factory(lambda z, _: z.log_softmax(0), weight_scale=0), "dim=0 to dim=1"),
    "stochastic": (make_factory(lambda z, _: F.dropout(z).log_softmax(0)), "dim=0 to dim=1"),
    "small_outputs": (make_factory(lambda z, _: z - z.mean(0), weight_scale=1e-6), "Look for a mean"),
    "view_as_transpose": (make_factory(lambda z, _: z.T.reshape(-1, 10)), "view in place of a permute"),
    "sequence_first": (partial(RowLstm, batch_first=False), "LSTM lstm .* batch_first=True"),
    "batch_statistics": (
        lambda: nn.Sequential(nn.Flatten(), nn.Linear(784, 10), nn.BatchNorm1d(10, track_running_stats=False)),
        "track_running_stats=True",
    ),
}
OUTPUT_CONVENTIONS = {
    "softmax": lambda z, _: z.softmax(1),
    "softmax_in_eval": lambda z, is_training: z if is_training else z.softmax(1),
    "softmax_in_training": lambda z, is_training: z.softmax(1) if is_training else z,
    "tuple": lambda z, _: (z, z.softmax(1)),
    "tuple_in_training": lambda z, is_training: (z, -z) if is_training else z,
    "list_of_probabilities": lambda z, _: [z.softmax(1), None],
}


@pytest.mark.parametrize(("factory", "cause"), BATCH_DEPENDENT_NETWORKS.values(), ids=BATCH_DEPENDENT_NETWORKS)
def test_build_model_batch_dependent_network_raises_with_cause(factory, cause):
    with pytest.raises(UserError, match=f"depends on the rest of the batch.*{cause}"):
        build_model(SPEC, factory)


@pytest.mark.parametrize("postprocess", OUTPUT_CONVENTIONS.values(), ids=OUTPUT_CONVENTIONS)
@pytest.mark.parametrize("is_training", [False, True])
def test_classifier_each_output_convention_returns_equivalent_logits(postprocess, is_training):
    model = build_model(SPEC, make_factory(postprocess)).train(is_training)
    expected = model.net.layer(IMAGES.flatten(1)).log_softmax(1)
    torch.testing.assert_close(model(IMAGES).log_softmax(1), expected)


def test_classifier_softmax_underflow_has_finite_gradients():
    model = build_model(SPEC, make_factory(OUTPUT_CONVENTIONS["softmax"], weight_scale=1e4))
    F.cross_entropy(model(IMAGES), torch.arange(5)).backward()
    assert model.net.layer.weight.grad.isfinite().all()


def test_classifier_recurrent_network_receives_rows():
    model = build_model(SPEC, RowLstm)
    torch.testing.assert_close(model(IMAGES), model.net(IMAGES[:, 0]))


@pytest.mark.parametrize(
    ("postprocess", "pattern"),
    [
        (lambda z, _: (z[:, :4], z), r"but it returns a tuple whose first element is of shape \(3, 4\)"),
        (lambda z, is_training: {"logits": z} if is_training else z, "but in training mode it returns a dict"),
    ],
)
def test_build_model_output_not_led_by_logits_raises(postprocess, pattern):
    with pytest.raises(UserError, match=pattern):
        build_model(SPEC, make_factory(postprocess))


def test_build_model_stochastic_network_is_accepted_and_keeps_the_random_stream():
    factory = make_factory(lambda z, _: F.dropout(z))
    with torch.random.fork_rng(devices=[]):
        factory()(IMAGES[:3])
        expected = torch.rand(1)
    build_model(SPEC, factory)
    assert torch.rand(1) == expected


@pytest.mark.parametrize("network_class", [HeadDeclaredFirst, CosineHead])
def test_find_last_layer_head_declared_first_returns_head(network_class):
    model = build_model(SPEC, network_class)
    assert find_last_layer(model) is model.net.head


def test_find_last_layer_convolutional_head_raises():
    model = build_model(SPEC, lambda: nn.Sequential(nn.Linear(28, 28), nn.Conv2d(1, 10, 28), nn.Flatten()))
    with pytest.raises(UserError, match=r"no nn\.Linear to replace"):
        find_last_layer(model)


def test_fit_network_ending_in_softmax_matches_network_returning_logits(run_fit):
    with_softmax = run_fit("trainer.epochs=1", model=make_factory(OUTPUT_CONVENTIONS["softmax"]))
    without_softmax = run_fit("trainer.epochs=1", model=make_factory(lambda z, _: z))
    assert with_softmax.test_loss == pytest.approx(without_softmax.test_loss, abs=1e-4)


@pytest.mark.slow
def test_fit_init_with_other_classes_replaces_the_head_that_computes_the_logits(run_fit):
    parent = run_fit("trainer.epochs=1", model=HeadDeclaredFirst)
    images, labels, *_ = load_mnist_subset(100)
    data = images, ["odd" if label % 2 else "even" for label in labels]
    child = fit([f"init={parent.folder}", "trainer.epochs=1"], model=HeadDeclaredFirst, data=data)
    network = load_model(child.folder, HeadDeclaredFirst).model.net
    assert [layer.out_features for layer in network.children()] == [2, 10, 10, 10]
