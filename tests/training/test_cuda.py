"""Training and inference on a CUDA device. `scripts/check_gpu` runs these tests."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from mnist_torch import UserError, fit, sweep
from tests.helpers import networks
from tests.helpers.datasets import load_mnist_subset
from tests.helpers.events import read_scalars
from tests.helpers.processes import run_cli_ok, run_cli_process_ok
from tests.helpers.runs import TINY_CNN, has_same_weights, interrupt_at_step, load_weights

pytestmark = pytest.mark.cuda

# Batches span epoch boundaries, and the learning rate changes at every step.
# Hard example mining is off, because a loss that rounds differently could change which examples are sampled.
SHORT_RUN = ["trainer.epochs=2.5", "trainer.batch_size=64", "trainer.favour_hard=null"]
SHORT_CUDA_RUN = [*SHORT_RUN, "trainer.device=cuda"]
MODEL_OVERRIDES = [
    pytest.param(["model=softmax"], id="softmax"),
    pytest.param(["model=mlp"], id="mlp"),
    pytest.param(TINY_CNN, id="cnn"),
]


def assert_curves_close(first, second, rtol, tags=("train/loss", "train/lr")):
    for tag in tags:
        np.testing.assert_allclose(read_scalars(first.folder, tag), read_scalars(second.folder, tag), rtol=rtol)


def has_same_final_weights(first, second):
    return has_same_weights(first.folder / "last.pt", second.folder / "last.pt")


@pytest.mark.parametrize("model_overrides", MODEL_OVERRIDES)
def test_cuda_run_matches_the_cpu_run(run_fit, model_overrides):
    overrides = [*model_overrides, *SHORT_RUN, "optimizer=sgd", "optimizer.lr=0.01"]
    cpu, cuda = run_fit(*overrides), run_fit(*overrides, "trainer.device=auto")
    assert cuda.device == "cuda:0"
    assert_curves_close(cpu, cuda, rtol=1e-2)  # CUDA convolutions use TF32
    assert cuda.test_accuracy == pytest.approx(cpu.test_accuracy, abs=0.02)


@pytest.mark.parametrize("model_overrides", MODEL_OVERRIDES)
@pytest.mark.parametrize("optimizer", ["sgd", "adam", "adamw", "muon"])
def test_cuda_graph_matches_the_eager_step(run_fit, model_overrides, optimizer):
    overrides = [*model_overrides, *SHORT_CUDA_RUN, f"optimizer={optimizer}"]
    eager, graph = run_fit(*overrides, "trainer.cuda_graph=false"), run_fit(*overrides, "trainer.cuda_graph=true")
    assert_curves_close(eager, graph, rtol=1e-4)
    last_parameter_name = list(dict(eager.model.net.named_parameters()))[-1]
    assert_curves_close(graph, eager, rtol=1e-3, tags=[f"train/gradient_norm/{last_parameter_name}"])
    actual, expected = load_weights(graph.folder / "last.pt"), load_weights(eager.folder / "last.pt")
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("uses_graph", [False, True])
@pytest.mark.parametrize("device", ["cuda", "cpu"])
def test_cuda_run_resumes_on_either_device(run_fit, monkeypatch, uses_graph, device):
    overrides = [*TINY_CNN, *SHORT_CUDA_RUN, f"trainer.cuda_graph={uses_graph}"]
    uninterrupted = run_fit(*overrides)
    interrupt_at_step(monkeypatch, 10)
    with pytest.raises(KeyboardInterrupt):
        run_fit(*overrides)
    resumed = fit(["resume=run1", f"trainer.device={device}"])
    assert resumed.test_accuracy == pytest.approx(uninterrupted.test_accuracy, abs=0.05)
    assert device == "cpu" or has_same_final_weights(resumed, uninterrupted)
    assert {tensor.device.type for tensor in load_weights(uninterrupted.folder / "best.pt").values()} == {"cpu"}


@pytest.mark.parametrize(
    ("preset", "min_accuracy"),
    [
        ("experiment=tutorial", 0.902),
        ("model=softmax", 0.924),
        ("model=mlp", 0.977),
        ("experiment=mlp_fast", 0.968),
        ("experiment=cnn_fast", 0.988),
        ("model=cnn", 0.994),
        ("experiment=mlp_best", 0.985),
        ("experiment=cnn_best", 0.995),
    ],
)
def test_preset_on_cuda_exceeds_its_minimum_accuracy(preset, min_accuracy):
    assert fit([preset, "trainer.device=cuda"]).test_accuracy > min_accuracy


@pytest.mark.parametrize(
    ("overrides", "components", "expects_graph"),
    [
        ([], {}, True),
        (["trainer.cuda_graph=false"], {}, False),
        (["optimizer=sgd", "+optimizer.nesterov=true"], {}, False),
        ([], {"model": networks.Small}, False),
        ([], {"optimizer": networks.Lion}, False),
        ([], {"loss": torch.nn.CrossEntropyLoss()}, False),
        ([], {"callback": lambda row, model: None}, False),
    ],
)
def test_cuda_graph_is_the_default_without_user_code(run_fit, monkeypatch, overrides, components, expects_graph):
    replays, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: replays.append(replay(graph)))
    result = run_fit(*SHORT_CUDA_RUN, *overrides, **components)
    assert len(replays) == (result.steps if expects_graph else 0)


def test_cuda_graph_with_dropout_uses_the_same_masks_as_the_eager_step(run_fit):
    overrides = [*TINY_CNN, *SHORT_CUDA_RUN, "model.dropout=0.5"]
    assert_curves_close(run_fit(*overrides), run_fit(*overrides, "trainer.cuda_graph=false"), rtol=1e-4)


@pytest.mark.parametrize("uses_graph", [False, True])
def test_compiled_step_on_cuda_matches_the_eager_step(run_fit, uses_graph):
    overrides = ["model=mlp", *SHORT_CUDA_RUN, "data.augment=false"]
    eager = run_fit(*overrides, "trainer.cuda_graph=false")
    compiled = run_fit(*overrides, "trainer.compile=true", f"trainer.cuda_graph={uses_graph}")
    assert_curves_close(eager, compiled, rtol=1e-3)


def test_cuda_graph_of_a_custom_model_with_dropout_matches_eager_and_resumes_exactly(run_fit, monkeypatch):
    overrides = [*SHORT_CUDA_RUN, "+model.dropout=0.3"]
    eager = run_fit(*overrides, "trainer.cuda_graph=false", model=networks.LeNet)
    graph = run_fit(*overrides, "trainer.cuda_graph=true", model=networks.LeNet)
    assert_curves_close(eager, graph, rtol=1e-3)
    interrupt_at_step(monkeypatch, 10)
    with pytest.raises(KeyboardInterrupt):
        run_fit(*overrides, "trainer.cuda_graph=true", model=networks.LeNet)
    assert has_same_final_weights(fit(["resume=run2"], model=networks.LeNet), graph)


def test_custom_optimizer_and_loss_on_cuda_resume_exactly(run_fit, monkeypatch):
    weighted_loss = torch.nn.CrossEntropyLoss(torch.arange(1.0, 11))
    components = {"model": networks.Small, "optimizer": networks.Lion, "loss": weighted_loss}
    uninterrupted = run_fit(*SHORT_CUDA_RUN, **components)
    interrupt_at_step(monkeypatch, 10)
    with pytest.raises(KeyboardInterrupt):
        run_fit(*SHORT_CUDA_RUN, **components)
    assert has_same_final_weights(fit(["resume=run1"], **components), uninterrupted)


def test_model_that_rebinds_a_buffer_runs_eagerly_and_rejects_cuda_graph(run_fit):
    result = run_fit(*SHORT_CUDA_RUN, model=networks.Rebinding)
    assert load_weights(result.folder / "last.pt")["net.seen"] == result.steps
    with pytest.raises(UserError, match=r"changes net\.seen"):
        run_fit(*SHORT_CUDA_RUN, "trainer.cuda_graph=true", model=networks.Rebinding)


def test_failed_capture_raises_one_line_and_leaves_cuda_usable(run_fit):
    class Synchronizing(networks.Small):
        def forward(self, x):
            return self.layers(x / x.max().item())

    overrides, stream = [*SHORT_CUDA_RUN, "trainer.cuda_graph=true"], torch.cuda.current_stream()
    before_failure = run_fit(*overrides, model=networks.Small)
    with pytest.raises(UserError, match=r"^trainer.cuda_graph=true failed[^\n]*$"):
        run_fit(*overrides, model=Synchronizing)
    assert torch.cuda.current_stream() == stream
    assert torch.rand(1, device="cuda") != torch.rand(1, device="cuda")
    assert has_same_final_weights(run_fit(*overrides, model=networks.Small), before_failure)


def test_cuda_out_of_memory_raises_one_line_and_resumes_with_a_smaller_batch(run_fit):
    class Overallocating(networks.Small):
        def forward(self, x):
            if len(x) > 800 and self.training:
                torch.empty(2**40, device=x.device)
            return self.layers(x)

    with pytest.raises(UserError, match=r"^out of memory: reduce trainer.batch_size[^\n]*$"):
        run_fit("trainer.device=cuda", "trainer.batch_size=900", "trainer.epochs=3", model=Overallocating)
    assert fit(["resume=run0", "trainer.batch_size=50"], model=Overallocating).test_accuracy > 0.7


@pytest.fixture
def ieee_convolutions():
    """Disable TF32. `monkeypatch` cannot restore this setting, which is not an ordinary attribute."""
    original_precision = torch.backends.cudnn.conv.fp32_precision
    torch.backends.cudnn.conv.fp32_precision = "ieee"
    yield
    torch.backends.cudnn.conv.fp32_precision = original_precision


@pytest.mark.usefixtures("ieee_convolutions")
def test_cuda_run_keeps_the_callers_tf32_setting_and_restores_determinism(run_fit):
    observed_settings = set()

    class Recording(networks.LeNet):
        def forward(self, x):
            observed_settings.add((torch.backends.cudnn.conv.fp32_precision, torch.backends.cudnn.deterministic))
            return super().forward(x)

    run_fit(*SHORT_CUDA_RUN, model=Recording)
    assert observed_settings == {("ieee", True)}
    assert torch.backends.cudnn.deterministic is False


def test_cuda_sweep_matches_a_single_run_and_leaks_no_memory(small_dataset_overrides, run_fit):
    overrides = [*TINY_CNN, *SHORT_CUDA_RUN, "trainer.cuda_graph=true"]
    single = run_fit(*overrides, "seed=7")
    allocated_bytes = torch.cuda.memory_allocated()
    results = sweep([*small_dataset_overrides, *overrides, "seed=range(8)"])
    assert has_same_final_weights(results[7], single)
    assert torch.cuda.memory_allocated() < allocated_bytes + 2**24


def test_cuda_runs_in_threads_match_sequential_runs(run_fit):
    def train_checkpoint(seed):
        return run_fit(*TINY_CNN, *SHORT_CUDA_RUN, "trainer.cuda_graph=true", f"seed={seed}").folder / "last.pt"

    with ThreadPoolExecutor(4) as pool:
        concurrent_checkpoints = list(pool.map(train_checkpoint, range(12)))
    for seed, checkpoint in enumerate(concurrent_checkpoints):
        assert has_same_weights(checkpoint, train_checkpoint(seed))


def test_train_command_selects_cuda_for_new_and_fine_tuning_runs(small_dataset_overrides):
    """These run in new processes, in which CUDA is not initialized yet."""
    data_root_override = small_dataset_overrides[0]
    assert "on cuda:0" in run_cli_process_ok("train", data_root_override, *TINY_CNN, "hydra.run.dir=first")
    assert "on cuda:0" in run_cli_process_ok("train", "init=first", "trainer.epochs=1")


def test_cuda_graph_with_hard_example_mining_resumes_exactly(run_fit, monkeypatch):
    overrides = [*TINY_CNN, *SHORT_CUDA_RUN, "trainer.favour_hard=0.25", "trainer.cuda_graph=true"]
    uninterrupted = run_fit(*overrides)
    interrupt_at_step(monkeypatch, 20)
    with pytest.raises(KeyboardInterrupt):
        run_fit(*overrides)
    assert has_same_final_weights(fit(["resume=run1"]), uninterrupted)


def test_evaluate_and_predict_on_cuda_match_the_cpu(run_fit):
    result = run_fit(*TINY_CNN)
    evaluation = json.loads(run_cli_ok("evaluate", result.folder, "--device", "cuda", "--json"))
    assert evaluation["accuracy"] == pytest.approx(result.test_accuracy, abs=0.01)
    images = load_mnist_subset()[2]
    np.save("images.npy", images)
    predictions = json.loads(run_cli_ok("predict", result.folder, "images.npy", "--device", "cuda", "--json"))
    confidences = [prediction["confidence"] for prediction in predictions]
    np.testing.assert_allclose(confidences, result.probabilities(images).max(1), atol=0.01)
