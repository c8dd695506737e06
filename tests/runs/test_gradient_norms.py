from mnist_torch.runs.directory import RunDirectory
from mnist_torch.runs.gradient_norms import read_gradient_norms
from tests.helpers.events import read_scalars


def test_read_gradient_norms_deep_sigmoid_network_shows_a_vanishing_gradient(run_fit):
    run_directory = run_fit("model=mlp", "model.hidden=[20,20,20,20,20]", "trainer.epochs=1").folder
    norms = read_gradient_norms(RunDirectory(run_directory))
    assert list(norms) == [f"layers.{depth}.weight" for depth in range(6)]
    assert list(norms["layers.0.weight"].items()) == read_scalars(run_directory, "train/gradient_norm/layers.0.weight")
    assert norms["layers.0.weight"][1] < norms["layers.5.weight"][1] / 100
