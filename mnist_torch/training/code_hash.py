"""Hashes of user code, by which `compare` separates runs and `resume=` detects a change.

Bytecode is hashed because a notebook has no source files. Comments and formatting therefore have no effect on a hash,
but the Python version does. The hashes are stored in checkpoints, so the algorithm is part of their format.
"""

import argparse
import dis
import inspect
import sys
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from enum import Enum
from functools import partial
from itertools import pairwise
from types import CodeType, FunctionType, MethodType, SimpleNamespace
from typing import Any

import numpy as np
from torch import Tensor, nn
from torch.distributions import Distribution

LIBRARY_PACKAGES = {"torch", "torchvision", "numpy", "mnist_torch", *sys.stdlib_module_names} - {"__main__"}
PRIMITIVE_TYPES = bool | int | float | str | bytes | None
BASE_MODULE_ATTRIBUTES = set(vars(nn.Module()))


def hash_code(*objects: object) -> str:
    """Return a CRC-32, in hexadecimal, of functions, classes or values and of everything that they refer to."""
    return f"{zlib.crc32(repr([*_iter_tokens(objects, {})]).encode()):08x}"


def hash_network(network: nn.Module, factory: object) -> str:
    """Hash a network's layers, their code and settings, and which are frozen. Seeded tensors are omitted.

    Args:
        network: The instantiated network.
        factory: What it was built from. A function is hashed too; a class or a module adds nothing.
    """
    layers = []
    for module in network.modules():
        settings = [value for value in _list_custom_attributes(module) if not _contains_tensor(value)]
        layers.append((type(module), *settings))
    trainable = [parameter.requires_grad for parameter in network.parameters()]
    return hash_code(*layers, trainable, None if isinstance(factory, type | nn.Module) else factory)


def hash_callback(callback: object) -> str:
    """Hash a callback's code and the primitive values that it refers to. Containers and objects are its logs."""
    if isinstance(callback, partial):
        values = [hash_callback(callback.func), *callback.args, *callback.keywords.values()]
    elif isinstance(callback, MethodType):
        values = [hash_callback(callback.__func__), *getattr(callback.__self__, "__dict__", {}).values()]
    elif isinstance(callback, FunctionType):
        captured = [value for _, value in _iter_captured_variables(callback)]
        values = [hash_code(callback.__code__), *(callback.__defaults__ or ()), *captured]
    else:
        method = callback.__call__ if callable(callback) else None  # type: ignore[operator]
        values = [hash_callback(method) if isinstance(method, MethodType) else type(callback).__qualname__]
    return hash_code(*(value for value in values if isinstance(value, PRIMITIVE_TYPES)))


def hash_weights(model: nn.Module) -> str:
    """Hash the values of a model's parameters and buffers."""
    return hash_code(*model.state_dict().values())


def _iter_tokens(value: Any, visited: dict[int, object]) -> Iterator[object]:
    """Yield primitives that identify `value`. `visited` keeps objects alive, so that their ids are not reused."""
    if isinstance(value, PRIMITIVE_TYPES):
        yield value
    elif isinstance(value, Tensor | np.ndarray | np.generic):
        array = value.detach().cpu().double().numpy() if isinstance(value, Tensor) else value
        yield zlib.crc32(array.tobytes())
    elif isinstance(value, Enum | range):
        yield str(value)
    elif isinstance(value, set | frozenset):
        yield sorted(repr([*_iter_tokens(item, visited)]) for item in value)
    elif isinstance(value, CodeType):
        yield from (value.co_code, value.co_names, *_iter_tokens(value.co_consts, visited))
    elif isinstance(value, tuple):
        yield [token for item in value for token in _iter_tokens(item, visited)]
    elif id(value) not in visited:
        visited[id(value)] = value
        yield from _iter_tokens(tuple(_iter_members(value)), visited)


def _iter_members(value: Any) -> Iterator[object]:
    """Yield the objects that determine the behavior of `value`. Library code is identified by its name alone."""
    if isinstance(value, list | Mapping):
        yield from value.items() if isinstance(value, Mapping) else value
    elif isinstance(value, partial):
        yield from (value.func, value.args, value.keywords)
    elif isinstance(value, MethodType):
        yield from (value.__func__, value.__self__)
    elif isinstance(value, nn.Module):
        yield from (type(value), *_list_custom_attributes(value), *value.buffers(), *value.children())
    elif isinstance(value, Distribution) and _is_library_object(type(value)):  # its other attributes are caches
        yield from (type(value), *(getattr(value, name, None) for name in value.arg_constraints))
    elif not inspect.isclass(value) and not inspect.isroutine(value):
        is_transform = type(value).__module__.startswith("torchvision.transforms")  # `Compose` is not a module
        if (
            is_transform
            or isinstance(value, SimpleNamespace | argparse.Namespace)
            or not _is_library_object(type(value))
        ):
            yield from (type(value), getattr(value, "__dict__", None))
    elif _is_library_object(value):
        yield getattr(value, "__qualname__", None)
    elif inspect.isclass(value):
        yield from value.__bases__
        yield from (member for name, member in vars(value).items() if callable(member) or not name.startswith("_"))
    else:
        function = inspect.unwrap(value)  # torch wraps an optimizer's `step` on first use
        if isinstance(function, FunctionType):
            yield from _iter_function_members(function)


def _iter_function_members(function: FunctionType) -> Iterator[object]:
    yield from (function.__code__, function.__defaults__, function.__kwdefaults__)
    # A list that the function appends to is a log, which grows from run to run.
    log_names = set(_iter_append_targets(function.__code__))
    for name, value in _iter_captured_variables(function):
        if not (name in log_names and isinstance(value, list)):
            yield value


def _iter_captured_variables(function: FunctionType) -> Iterator[tuple[str, object]]:
    for name in _iter_global_names(function.__code__):
        yield name, function.__globals__.get(name)
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # an empty cell
            yield name, cell.cell_contents


def _iter_append_targets(code: CodeType) -> Iterator[str]:
    for instruction, following in pairwise(dis.get_instructions(code)):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_DEREF") and following.argval == "append":
            yield instruction.argval
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iter_append_targets(constant)


def _contains_tensor(value: object) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_contains_tensor, value))
    return isinstance(value, Tensor | np.ndarray)


def _list_custom_attributes(module: nn.Module) -> list[object]:
    """Omit the attributes in which `nn.Module` keeps parameters, submodules and hooks."""
    return [value for name, value in vars(module).items() if name == "training" or name not in BASE_MODULE_ATTRIBUTES]


def _is_library_object(value: object) -> bool:
    module_name = str(getattr(value, "__module__", None) or "builtins")
    return module_name.partition(".")[0] in LIBRARY_PACKAGES


def _iter_global_names(code: CodeType) -> Iterator[str]:
    for instruction in dis.get_instructions(code):
        if instruction.opname == "LOAD_GLOBAL":
            yield instruction.argval
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iter_global_names(constant)
