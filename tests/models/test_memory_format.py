import pytest
import torch

from mnist_torch.config.compose import compose_request
from mnist_torch.models.classifier import ModelSpec
from mnist_torch.models.factory import build_model


@pytest.mark.parametrize("preset", ["cnn", "cnn_large"])
def test_contiguous_format_for_mps_has_no_channels_last_tensor_and_the_same_gradients(preset):
    model = build_model(ModelSpec(compose_request([f"model={preset}"]).config.model, (28, 28), ["a", "b"])).double()
    images, are_contiguous = torch.rand(4, 1, 28, 28, dtype=torch.float64), []
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    expected = torch.autograd.grad(model(images).square().sum(), parameters)

    def record_layouts(_, inputs, output):
        are_contiguous.append(inputs[0].is_contiguous())
        output.register_hook(lambda gradient: are_contiguous.append(gradient.is_contiguous()))

    model.net.set_memory_format(channels_last=False)
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.register_forward_hook(record_layouts)
    torch.testing.assert_close(torch.autograd.grad(model(images).square().sum(), parameters), expected)
    assert set(are_contiguous) == {True}
