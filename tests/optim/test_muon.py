import torch

from mnist_torch.optim.muon import Muon


def test_muon_matches_torch_muon_on_hidden_weights_and_adamw_on_the_rest():
    torch.manual_seed(0)
    parameters = [torch.randn(shape) for shape in [(4, 9), (4,), (6, 4, 2, 2), (30, 6), (10, 30)]]
    initial_values = [parameter.clone() for parameter in parameters]
    references = [(parameter.flatten(1) if parameter.ndim > 2 else parameter).clone() for parameter in parameters]
    muon = Muon(parameters, weight_decay=0.1)
    reference_optimizers = [
        # torch's update is twice as large for the same lr, so lr is halved and weight_decay doubled.
        torch.optim.Muon(references[2:4], 0.005, 0.2, momentum=0.9, ns_steps=3, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW([*references[:2], references[4]], 0.01, betas=(0.8, 0.9), weight_decay=0.1),
    ]
    for _ in range(5):
        gradients = [torch.randn_like(parameter) for parameter in parameters]
        muon.update(gradients, torch.tensor(0.01))
        for reference, gradient in zip(references, gradients, strict=True):
            reference.grad = gradient.view_as(reference)
        for optimizer in reference_optimizers:
            optimizer.step()
    for actual, expected, initial in zip(parameters, references, initial_values, strict=True):
        # torch.optim.Muon computes in bfloat16, so the two agree only to a few percent of the total update.
        assert (actual - expected.view_as(actual)).norm() < 0.03 * (actual - initial).norm()
