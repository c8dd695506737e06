"""Size limits of a dataset. Each is far above what the MNIST family and similar datasets need."""

from mnist_torch.errors import UserError

MAX_BYTES = 4 * 2**30  # of one array
MAX_IMAGE_COUNT = 5_000_000
MAX_CLASS_COUNT = 1000
MAX_DIRECTORY_COUNT = 20_000


def check_dataset_size(origin: object, image_count: float, byte_count: float) -> None:
    """Raise a `UserError` that names `origin` if either count is over its limit."""
    if image_count > MAX_IMAGE_COUNT or byte_count > MAX_BYTES:
        raise UserError(
            f"{origin} is over the limit of {MAX_IMAGE_COUNT:,} images, or {MAX_BYTES // 2**30} GiB of pixels"
        )
