import numpy as np
import pytest

from mnist_torch import UserError, fit
from mnist_torch.inference.evaluation import evaluate
from tests.helpers.data_formats import resize_digits, write_npz
from tests.helpers.datasets import load_mnist_subset
from tests.helpers.processes import run_cli_ok


@pytest.mark.slow
@pytest.mark.parametrize(
    "transform",
    [lambda images: 255 - images, lambda images: resize_digits(images, 16)],
    ids=["inverted", "16x16 without margin"],
)
def test_input_spec_adapts_digits_of_another_style_in_evaluate_and_predict(cnn_run, trained_cnn, transform):
    *_, images, labels = load_mnist_subset(test_count=400)
    root = write_npz(transform(images) / 127.5 - 1, labels)
    accuracy = evaluate(trained_cnn, root).result.accuracy
    assert accuracy > 0.96

    run_cli_ok("predict", cnn_run.folder, root, "--csv", "out.csv")
    predictions = np.loadtxt("out.csv", int, delimiter=",", skiprows=1)[:, 1]
    assert (predictions == labels).mean() == accuracy


def test_input_spec_without_handwriting_rejects_another_image_size():
    images, labels, *_ = load_mnist_subset(100)
    model = fit(["data.handwriting=false", "trainer.epochs=1"], data=(images, labels)).trained_model
    with pytest.raises(UserError, match=r"takes images of \(28, 28\)"):
        evaluate(model, write_npz(resize_digits(images, 16), labels))
