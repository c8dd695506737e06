"""Pillow's global limit on the number of pixels in an image."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from PIL import Image

from mnist_torch import classify
from tests.helpers.datasets import load_mnist_arrays


@pytest.mark.slow
@pytest.mark.parametrize(
    ("caller_limit", "raised_limits"),
    [(Image.MAX_IMAGE_PIXELS, set()), (20_000, {256_000_000})],
    ids=["image within limit", "image over limit"],
)
def test_classify_in_threads_never_disables_pixel_limit(trained_cnn, monkeypatch, caller_limit, raised_limits):
    Image.fromarray(load_mnist_arrays()[2][0]).resize((280, 280)).save("seven.jpg")
    observed_limits = set()
    original_convert = Image.Image.convert

    def record_limit_and_convert(*arguments, **options):
        observed_limits.add(Image.MAX_IMAGE_PIXELS)
        return original_convert(*arguments, **options)

    monkeypatch.setattr(Image.Image, "convert", record_limit_and_convert)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", caller_limit)
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda _: classify(trained_cnn, "seven.jpg").label, range(40))) == {"7"}
    assert caller_limit == Image.MAX_IMAGE_PIXELS
    assert observed_limits <= {caller_limit, *raised_limits}
