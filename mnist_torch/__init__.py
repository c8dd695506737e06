"""A fast MNIST trainer, with autograd checked against gradients derived by hand."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mnist_torch.api import fit, sweep
    from mnist_torch.data.dataset import IdxDataset, load_mnist
    from mnist_torch.errors import StopTraining, UserError
    from mnist_torch.gradient_check.user_function import check_gradients
    from mnist_torch.inference.classification import classify
    from mnist_torch.inference.loading import load_model

__all__ = [
    "IdxDataset",
    "StopTraining",
    "UserError",
    "check_gradients",
    "classify",
    "fit",
    "load_mnist",
    "load_model",
    "sweep",
]

# Imported lazily, so that commands which do not need torch do not wait for it.
_MODULE_BY_NAME = {
    "IdxDataset": "data.dataset",
    "StopTraining": "errors",
    "UserError": "errors",
    "check_gradients": "gradient_check.user_function",
    "classify": "inference.classification",
    "fit": "api",
    "load_mnist": "data.dataset",
    "load_model": "inference.loading",
    "sweep": "api",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, *(name for name in globals() if name.startswith("__"))]
