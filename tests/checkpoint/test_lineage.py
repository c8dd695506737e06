"""The registry that maps trained weights to their provenance."""

import weakref

import torch
from torch import nn

from mnist_torch.checkpoint.lineage import find_provenance, register_trained_weights
from mnist_torch.data.provenance import UNKNOWN_PROVENANCE, DataProvenance


def build_provenance(first_fingerprint, root=None):
    fingerprints = torch.arange(first_fingerprint, first_fingerprint + 10)
    return DataProvenance(root=root, trained_on=fingerprints[:8], validated_on=fingerprints[8:])


def build_layer(value):
    layer = nn.Linear(8, 8)
    nn.init.constant_(layer.weight, value)
    return layer


def test_find_provenance_after_many_models_returns_that_of_each():
    layers = [build_layer(1000 + index) for index in range(100)]
    for index, layer in enumerate(layers):
        register_trained_weights(layer, build_provenance(index))
    assert [find_provenance(layer).trained_on[0] for layer in layers] == list(range(100))


def test_register_trained_weights_same_splits_retains_one_provenance():
    references = []
    for index in range(50):
        provenance = build_provenance(5000, root=f"job{index}/fit-data.npz")
        register_trained_weights(build_layer(2000 + index), provenance)
        references.append(weakref.ref(provenance))
    del provenance
    assert sum(reference() is not None for reference in references) == 1
    assert find_provenance(build_layer(2049)).trained_on[0] == 5000


def test_find_provenance_layers_with_different_training_sets_returns_unknown():
    first, second = build_layer(3000), build_layer(3001)
    register_trained_weights(first, build_provenance(0))
    register_trained_weights(second, build_provenance(1))
    assert find_provenance(nn.Sequential(first, second)) is UNKNOWN_PROVENANCE

    register_trained_weights(first, build_provenance(1))
    assert find_provenance(first) is UNKNOWN_PROVENANCE
