"""Time the loading of CSV files and image directories: `python -m bench.file_loading FUNCTION SEED PATH`."""

import resource
from collections.abc import Callable

from bench.measurement import MAX_RSS_UNITS_PER_MB, dispatch_function, measure_seconds, write_metrics


def time_custom_data(_seed: int, path: str) -> None:
    from mnist_torch.config.schema import DataConfig
    from mnist_torch.data.loading import load_datasets

    _measure_loading(lambda: load_datasets(DataConfig("custom", root=path)))


def time_pandas(_seed: int, path: str) -> None:
    import pandas

    _measure_loading(lambda: pandas.read_csv(path))


def time_torchvision(_seed: int, path: str, transform_name: str = "") -> None:
    from torchvision import datasets, transforms

    transform = getattr(transforms, transform_name)() if transform_name else None

    def iterate_splits() -> None:
        for split in ("train", "test"):
            for _ in datasets.ImageFolder(f"{path}/{split}", transform):
                pass

    _measure_loading(iterate_splits)


def _measure_loading(load: Callable[[], object]) -> None:
    initial_peak_mb = _get_peak_mb()
    seconds = measure_seconds(load)
    write_metrics(train_seconds=seconds, added_mb=_get_peak_mb() - initial_peak_mb)


def _get_peak_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / MAX_RSS_UNITS_PER_MB


if __name__ == "__main__":
    dispatch_function(globals())
