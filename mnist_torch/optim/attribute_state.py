"""The state that a custom optimizer keeps in its attributes, which `Optimizer.state_dict` omits."""

from collections import deque
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

BASE_ATTRIBUTES = ("defaults", "state", "param_groups")


class _UnsupportedValueError(TypeError):
    """The value is code or an arbitrary object, which the optimizer's constructor recreates."""


class AttributeState:
    """Converts an optimizer's attributes to checkpoint values and back.

    Numbers, strings, tensors and lists are stored as they are. Anything else becomes a dict with a `type`: tuples,
    sets, deques, dicts, arrays, inner optimizers, and a parameter or its `id`, which is stored as its index.

    Args:
        optimizer: The optimizer.
        parameters: The parameters that it may refer to.
    """

    def __init__(self, optimizer: torch.optim.Optimizer, parameters: list[Tensor]) -> None:
        self.optimizer, self.parameters = optimizer, parameters
        self._index_by_id = {id(parameter): index for index, parameter in enumerate(parameters)}

    def encode(self) -> dict[str, Any]:
        attributes = {}
        for name, value in vars(self.optimizer).items():
            if name not in BASE_ATTRIBUTES and not name.endswith("_hooks"):
                with suppress(_UnsupportedValueError):
                    attributes[name] = self._encode_value(value)
        return attributes

    def restore(self, attributes: dict[str, Any]) -> None:
        for name, value in attributes.items():
            vars(self.optimizer)[name] = self._decode_value(value, vars(self.optimizer).get(name))

    def _encode_value(self, value: Any) -> Any:
        if isinstance(value, Tensor) and id(value) in self._index_by_id:
            return {"type": "parameter", "value": self._index_by_id[id(value)]}
        if type(value) is int and value in self._index_by_id:
            return {"type": "parameter_id", "value": self._index_by_id[value]}
        if isinstance(value, torch.nn.Parameter):
            raise _UnsupportedValueError
        if isinstance(value, int | float | str | bytes | Tensor | np.generic | None):
            return value
        if isinstance(value, list):
            return list(map(self._encode_value, value))
        if type(value) in (tuple, set, deque):
            return {"type": type(value).__name__, "value": self._encode_value(list(value))}
        if isinstance(value, dict):
            return {"type": "dict", "value": [self._encode_value(list(item)) for item in value.items()]}
        if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
            return {"type": "array", "value": torch.from_numpy(value.copy())}
        if isinstance(value, torch.optim.Optimizer):
            return {"type": "optimizer", "value": value.state_dict()}
        raise _UnsupportedValueError

    def _decode_value(self, stored: Any, current: Any = None) -> Any:
        """`current` is the constructor's value. It is refilled in place, which keeps a defaultdict or a `maxlen`."""
        if isinstance(stored, list):
            return list(map(self._decode_value, stored))
        if not isinstance(stored, dict):
            return stored.to(self.parameters[0].device) if isinstance(stored, Tensor) else stored
        kind, value = stored["type"], stored["value"]
        match kind:
            case "parameter":
                return self.parameters[value]
            case "parameter_id":
                return id(self.parameters[value])
            case "array":
                return value.numpy()
            case "optimizer":
                current.load_state_dict(value)
                return current
            case "deque":
                return deque(self._decode_value(value), getattr(current, "maxlen", None))
            case "dict":
                mapping = current if isinstance(current, dict) else {}
                items = [(self._decode_value(key), item) for key, item in value]
                decoded = {key: self._decode_value(item, mapping.get(key)) for key, item in items}
                mapping.clear()
                mapping.update(decoded)
                return mapping
        return (tuple if kind == "tuple" else set)(self._decode_value(value))
