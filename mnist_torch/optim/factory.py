"""Building an optimizer from the `optimizer` settings, or from the factory passed to `fit`."""

import inspect
from typing import Any

import torch
from torch import Tensor

from mnist_torch.config.schema import OPTIMIZER_KEYS, OptimizerConfig
from mnist_torch.errors import UserError, validate_option
from mnist_torch.optim.fused import Adam, AdamW, Sgd
from mnist_torch.optim.muon import Muon
from mnist_torch.optim.protocol import OptimizerFactory, OptimizerProtocol
from mnist_torch.optim.torch_adapter import TorchOptimizerAdapter

FUSED_OPTIMIZERS: dict[str, Any] = {"sgd": Sgd, "adam": Adam, "adamw": AdamW, "muon": Muon}
TORCH_EQUIVALENTS = {"sgd": "SGD", "adam": "Adam", "adamw": "AdamW"}  # used for options that the fused classes lack
UNSUPPORTED_CLASSES = ("LBFGS", "Muon", "Optimizer", "SparseAdam")  # need a closure, 2-D or sparse gradients
EXPECTED_FACTORY = "a function from parameters to a torch.optim.Optimizer, such as lambda p: SGD(p, 0.1)"


def build_optimizer(
    config: OptimizerConfig, parameters: list[Tensor], has_frozen_stem: bool = False
) -> OptimizerProtocol:
    """Build the optimizer that `config` names.

    Args:
        config: The `optimizer` settings. A null value takes the class's default.
        parameters: The trainable parameters, in layer order.
        has_frozen_stem: Whether a frozen layer precedes `parameters`. Only Muon uses it.

    Raises:
        UserError: If the name is unknown, or the class rejects a setting.
    """
    torch_classes = [name for name in torch.optim.__all__ if name[0].isupper() and name not in UNSUPPORTED_CLASSES]
    names = [*FUSED_OPTIMIZERS, *torch_classes]
    validate_option(config.name in names, "optimizer.name", config.name, f"one of {', '.join(names)}")
    name = TORCH_EQUIVALENTS.get(config.name, config.name) if config.extra_arguments else config.name
    optimizer_class = FUSED_OPTIMIZERS.get(name) or getattr(torch.optim, name)

    options = {key: getattr(config, key) for key in OPTIMIZER_KEYS if key != "name"} | config.extra_arguments
    options = {key: value for key, value in options.items() if value is not None}
    _validate_option_names(config.name, optimizer_class, options)
    if optimizer_class is Muon:
        options["has_frozen_stem"] = has_frozen_stem
    try:
        optimizer = optimizer_class(parameters, **options)
    except (ValueError, TypeError, RuntimeError) as error:
        raise UserError(f"optimizer: {error}") from None
    return optimizer if name in FUSED_OPTIMIZERS else TorchOptimizerAdapter(optimizer, parameters)


def build_custom_optimizer(factory: OptimizerFactory, parameters: list[Tensor]) -> OptimizerProtocol:
    """Call the `optimizer` argument of `fit` and wrap its result.

    Raises:
        UserError: If the result is not an optimizer of `parameters`, or its `step` requires a closure.
    """
    optimizer = factory(list(parameters)) if callable(factory) else factory
    if not callable(factory) or not isinstance(optimizer, torch.optim.Optimizer):
        raise UserError(f"optimizer=: expected {EXPECTED_FACTORY}, got a {type(optimizer).__name__}")
    optimized_ids = {id(parameter) for group in optimizer.param_groups for parameter in group["params"]}
    if not optimized_ids <= set(map(id, parameters)):
        raise UserError(
            "optimizer=: the optimizer holds other parameters than those passed to it. A copy of the model is trained, "
            f"so pass {EXPECTED_FACTORY}"
        )
    closure = inspect.signature(optimizer.step).parameters.get("closure")
    if closure and closure.default is closure.empty:
        raise UserError(
            f"optimizer=: {type(optimizer).__name__} needs a closure, but each step computes its gradient only once"
        )
    return TorchOptimizerAdapter(optimizer, parameters)


def _validate_option_names(name: str, optimizer_class: type, options: dict[str, Any]) -> None:
    signature = inspect.signature(optimizer_class)
    accepted = [key for key in signature.parameters if key not in ("params", "has_frozen_stem")]
    for key, value in options.items():
        if key not in accepted:
            raise UserError(
                f"optimizer.{key}={value}: {name} has no such setting, only {', '.join(accepted)}. "
                "Choose another optimizer with optimizer=sgd, adam, adamw, muon or torch"
            )
