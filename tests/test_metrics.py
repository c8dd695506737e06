import numpy as np
import pytest
import torch

from mnist_torch.config.compose import compose_request
from mnist_torch.data.image_dataset import ImageDataset
from mnist_torch.data.registry import get_dataset_spec
from mnist_torch.metrics import ClassificationResult, evaluate_model
from mnist_torch.models.classifier import ModelSpec
from mnist_torch.models.factory import build_model


@pytest.mark.parametrize("temperature", [0.4, 1, 3])
def test_fit_temperature_sampled_labels_recovers_temperature(temperature):
    torch.manual_seed(0)
    logits = torch.randn(20000, 10) * 2
    labels = torch.multinomial((logits / temperature).softmax(1), 1)[:, 0]
    assert ClassificationResult(logits, labels).fit_temperature() == pytest.approx(temperature, rel=0.05)


@pytest.mark.slow
def test_evaluate_model_large_images_limits_activation_memory():
    settings = compose_request(["model=cnn_large"]).config.model
    model = build_model(ModelSpec(settings, (512, 512), ["a", "b"]))
    activation_sizes = []
    model.net.convolutions[0].register_forward_hook(lambda _module, _inputs, out: activation_sizes.append(out.nbytes))
    dataset = ImageDataset(np.zeros((9, 512, 512), np.uint8), np.zeros(9, np.int64), get_dataset_spec("custom"))
    evaluate_model(model, dataset)
    assert max(activation_sizes) < 2**27
