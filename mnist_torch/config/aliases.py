"""Find the config key or the group choice that a name refers to, by alias or by similarity."""

from collections.abc import Iterable
from difflib import get_close_matches

from mnist_torch.config.catalog import list_config_groups, list_config_keys

# The names that other programs use for a key, and for a whole override.
KEY_ALIASES = {
    "data": ("dataset",),
    "data.root": ("data_dir", "data_path", "data_root"),
    "hydra.run.dir": ("out", "output", "out_dir", "output_dir", "log_dir", "save_dir"),
    "model": ("arch", "net"),
    "model.hidden": ("hidden_size", "hidden_dim", "hidden_layers", "hidden_units"),
    "name": ("run_name", "experiment_name"),
    "optimizer": ("opt", "optim"),
    "optimizer.lr": ("learning_rate",),
    "optimizer.weight_decay": ("wd", "l2"),
    "seed": ("random_seed", "random_state"),
    "trainer.batch_size": ("b", "bs", "batch"),
    "trainer.class_weights": ("class_weight",),
    "trainer.device": ("accelerator",),
    "trainer.ema_decay": ("ema",),
    "trainer.epochs": ("e", "max_epochs", "num_epochs"),
    "trainer.grad_clip_norm": ("clip_grad", "grad_clip", "gradient_clip_val", "max_grad_norm"),
}
OVERRIDE_ALIASES = {
    "data=fashion": ("fashion_mnist", "fashionmnist", "fmnist"),
    "model=softmax": ("linear", "logistic"),
    "trainer.device=cpu": ("cpu", "no_cuda"),
    "trainer.device=cuda": ("cuda", "gpu"),
}
TORCH_OPTIMIZERS = ("Adadelta", "Adafactor", "Adagrad", "Adamax", "ASGD", "NAdam", "RAdam", "RMSprop", "Rprop")
MIN_NAME_SIMILARITY = 0.8
MIN_DOTTED_KEY_SIMILARITY = 0.9  # higher, because keys in one section share a long prefix


def find_key(name: str) -> str | None:
    """Return the key or group that `name` refers to, or None.

    For example, `lr`, `trainer.lr` and `optimiser.learning-rate` all refer to `optimizer.lr`.
    """
    known_keys = [*list_config_groups(), *(key for key in list_config_keys() if key != "trainer")]
    if name in known_keys:
        return name
    name = _normalize_name(name)
    keys_by_name = _index_keys(known_keys)
    if name in keys_by_name:
        return keys_by_name[name]

    last_component = name.rpartition(".")[2]
    if last_component in keys_by_name:
        # `name` has a section, so prefer a nested key: `models.init` is model.init, not the top-level init.
        nested_keys = [key for key in known_keys if key.endswith(f".{last_component}")]
        return nested_keys[0] if nested_keys else keys_by_name[last_component]

    match = _find_closest(name, known_keys, MIN_DOTTED_KEY_SIMILARITY) or _find_closest(last_component, keys_by_name)
    return keys_by_name[match] if match else None


def find_choice(name: str, group: str | None = None) -> list[str] | None:
    """Return the overrides that select the choice that `name` refers to, or None.

    Args:
        name: A name such as `cnn`, `FashionMNIST` or `rmsprop`.
        group: Restricts the search to this group. `model` and `experiment` count as one, as users confuse them.
    """
    overrides_by_name: dict[str, list[str]] = {}
    for group_name, choices in list_config_groups().items():
        overrides_by_name |= {choice: [f"{group_name}={choice}"] for choice in choices}
    overrides_by_name["custom"] = [f"{group or 'model'}=custom"]  # both `model` and `data` have this choice
    for override, aliases in OVERRIDE_ALIASES.items():
        overrides_by_name |= {alias: [override] for alias in aliases}
    for optimizer in TORCH_OPTIMIZERS:
        overrides_by_name[optimizer.lower()] = ["optimizer=torch", f"optimizer.name={optimizer}"]

    candidates = list(overrides_by_name)
    if group:
        prefixes = ("model=", "experiment=") if group in ("model", "experiment") else (f"{group}=",)
        candidates = [candidate for candidate in candidates if overrides_by_name[candidate][0].startswith(prefixes)]
    match = _find_closest(_normalize_name(name), candidates)
    return overrides_by_name[match] if match else None


def _index_keys(known_keys: list[str]) -> dict[str, str]:
    """Map each key, each alias and the last component of each key to the key."""
    keys_by_name: dict[str, str] = {}
    for key in known_keys:
        if not key.endswith((".name", ".dir")):  # ambiguous: data.name or optimizer.name, run.dir or sweep.dir
            keys_by_name.setdefault(key.rpartition(".")[2], key)
    for key, aliases in KEY_ALIASES.items():
        keys_by_name |= dict.fromkeys(aliases, key)
    return keys_by_name | {key: key for key in known_keys}


def _find_closest(name: str, candidates: Iterable[str], min_similarity: float = MIN_NAME_SIMILARITY) -> str | None:
    matches = get_close_matches(name, list(candidates), n=1, cutoff=min_similarity)
    return matches[0] if matches else None


def _normalize_name(name: str) -> str:
    return name.lower().replace("-", "_")
