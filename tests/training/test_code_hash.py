"""The hash by which `compare` and `resume` distinguish versions of user code."""

import pytest
import torch
from torch import nn

from mnist_torch.training.code_hash import hash_code

SOURCE = """
log = []
gamma = 2
def helper(x): return x + 1
def loss(x, k=1): log.append(x); return helper(x) ** gamma
"""


def hash_loss_source(source):
    namespace = {"__name__": "__main__"}
    exec(source, namespace)
    return hash_code(namespace["loss"])


def test_hash_code_ignores_comments_and_logged_values():
    assert hash_loss_source(SOURCE) == hash_loss_source(f"# comment\n\n{SOURCE}\nloss(1)")


def test_hash_code_depends_on_globals_helpers_defaults_and_operators():
    edits = [("gamma = 2", "gamma = 3"), ("x + 1", "x - 1"), ("k=1", "k=2"), ("**", "*")]
    sources = [SOURCE, *(SOURCE.replace(old, new) for old, new in edits)]
    assert len(set(map(hash_loss_source, sources))) == 5


@pytest.mark.parametrize(
    "container", ["[{}]", "dict(a={})", "types.SimpleNamespace(a={})", "numpy.array([{}])", "{{{}}}"]
)
def test_hash_code_depends_on_values_in_a_global_container(container):
    def hash_with_value(value):
        return hash_loss_source(f"import numpy, types; values = {container.format(value)}\ndef loss(): return values")

    assert hash_with_value(1) == hash_with_value(1) != hash_with_value(2)


def test_hash_code_depends_on_the_arguments_of_a_loss_module():
    hashes = {
        hash_code(nn.CrossEntropyLoss(weight, label_smoothing=smoothing))
        for weight in (None, torch.ones(2))
        for smoothing in (0, 0.1)
    }
    assert len(hashes) == 4
