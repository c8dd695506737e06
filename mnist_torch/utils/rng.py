"""Isolation of a run from the caller's random generators and torch modes."""

import random
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch

CPU = torch.device("cpu")
RngState = dict[str, Any]  # by generator: cpu, cuda, mps, python, numpy. Stored in checkpoints
_RNG_LOCK = threading.RLock()


@contextmanager
def reset_torch_modes() -> Iterator[None]:
    """Suspend the calling thread's inference mode, `no_grad`, autocast and default device."""
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        for device_type in filter(torch.is_autocast_enabled, ("cpu", "cuda", "mps")):
            stack.enter_context(torch.autocast(device_type, enabled=False))
        if torch.get_default_device() != CPU:
            stack.enter_context(CPU)
        yield


class RngScope:
    """The random state of one run, which `activate` swaps into the process-wide generators.

    Args:
        seed: The seed of every generator.
        device: The device whose generator is included, besides the CPU's.
        has_user_code: Whether to include Python's and NumPy's global generators, which built-in code never uses.
    """

    def __init__(self, seed: int, device: torch.device = CPU, has_user_code: bool = False) -> None:
        self.device = device
        self.state: RngState = {}
        for generator_device in {CPU, device}:
            self.state[generator_device.type] = torch.Generator(generator_device).manual_seed(seed).get_state()
        if has_user_code:
            self.state["python"] = random.Random(seed).getstate()
            self.state["numpy"] = _serialize_numpy_state(np.random.RandomState(seed % 2**32).get_state())

    def state_dict(self) -> RngState:
        return self.state

    def load_state_dict(self, state: RngState) -> None:
        """Restore the generators that `state` has: it may come from another device type."""
        self.state = {name: state.get(name, current) for name, current in self.state.items()}

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Use this random state, float32 and deterministic cuDNN in the block, then restore the caller's settings.

        These settings are process-wide, so a lock serializes runs in different threads.
        """
        with _RNG_LOCK, ExitStack() as restore:
            restore.callback(self._set_global_state, self._get_global_state())
            restore.callback(torch.set_default_dtype, torch.get_default_dtype())
            torch.set_default_dtype(torch.float32)
            if self.device.type == "cuda":
                restore.enter_context(torch.cuda.device(self.device))
                # Not `cudnn.flags`, which would also override the caller's TF32 setting.
                for name, value in (("benchmark", False), ("deterministic", True)):
                    restore.callback(setattr, torch.backends.cudnn, name, getattr(torch.backends.cudnn, name))
                    setattr(torch.backends.cudnn, name, value)
            self._set_global_state(self.state)
            yield
            self.state = self._get_global_state()

    def _get_global_state(self) -> RngState:
        state: RngState = {"cpu": torch.get_rng_state()}
        if self.device != CPU:
            state[self.device.type] = torch.get_device_module(self.device).get_rng_state(self.device)
        if "python" in self.state:
            state |= get_host_rng_state()
        return state

    def _set_global_state(self, state: RngState) -> None:
        torch.set_rng_state(state["cpu"])
        if self.device != CPU:
            torch.get_device_module(self.device).set_rng_state(state[self.device.type], self.device)
        if "python" in state:
            random.setstate(state["python"])
            np.random.set_state(state["numpy"])


def get_host_rng_state() -> RngState:
    """Return the state of Python's and NumPy's global generators."""
    return {"python": random.getstate(), "numpy": _serialize_numpy_state(np.random.get_state())}


def _serialize_numpy_state(state: Any) -> tuple[Any, ...]:
    """Convert arrays to lists: `torch.load(weights_only=True)` rejects NumPy arrays."""
    return tuple(item.tolist() if isinstance(item, np.ndarray) else item for item in state)
