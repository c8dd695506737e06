"""The extension points of `fit` on a CUDA device. `scripts/check_gpu` runs these tests."""

import pytest
import torch

from mnist_torch import fit
from tests.helpers import networks
from tests.helpers.extensions import EXTENSIONS, SETTINGS
from tests.helpers.runs import TINY_CNN, has_same_weights, interrupt_at_step, load_weights

pytestmark = pytest.mark.cuda

SHORT_CUDA_RUN = ["trainer.epochs=2.5", "trainer.batch_size=64", "trainer.favour_hard=null", "trainer.device=cuda"]


@pytest.mark.parametrize("name", EXTENSIONS)
@pytest.mark.parametrize("model", [None, networks.Small])
def test_extension_on_cuda_resumes_exactly(run_fit, monkeypatch, name, model):
    overrides, components = EXTENSIONS[name]
    expected = run_fit(*SHORT_CUDA_RUN, *overrides, model=model, **components)
    interrupt_at_step(monkeypatch, 20)
    with pytest.raises(KeyboardInterrupt):
        run_fit(*SHORT_CUDA_RUN, *overrides, model=model, **components)
    actual = fit(["resume=run1"], model=model, **components)
    assert actual.device == "cuda:0"
    assert actual.test_accuracy > 0.4
    assert has_same_weights(actual.folder / "last.pt", expected.folder / "last.pt")


@pytest.mark.parametrize("settings", [*([setting] for setting in SETTINGS), SETTINGS], ids=" ".join)
@pytest.mark.parametrize("model_overrides", [["model=mlp"], TINY_CNN], ids=["mlp", "cnn"])
def test_setting_in_a_cuda_graph_matches_the_eager_step(run_fit, settings, model_overrides):
    overrides = [*model_overrides, *SHORT_CUDA_RUN, *settings]
    eager, graph = run_fit(*overrides, "trainer.cuda_graph=false"), run_fit(*overrides, "trainer.cuda_graph=true")
    actual, expected = load_weights(graph.folder / "last.pt"), load_weights(eager.folder / "last.pt")
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)
