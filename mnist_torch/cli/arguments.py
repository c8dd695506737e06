"""The MODEL argument and the options that `evaluate`, `predict`, `draw` and `export` share."""

import argparse
import math
import sys
from typing import TYPE_CHECKING, Any

from mnist_torch.cli.runner import suspend_gc
from mnist_torch.errors import UserError
from mnist_torch.utils.console import format_shell_command, get_command_prefix
from mnist_torch.utils.paths import expand_user_path

if TYPE_CHECKING:
    from mnist_torch.inference.trained_model import TrainedModel


def build_model_parser(
    command: str, description: str | None, runs_model: bool = True, has_default_model: bool = False
) -> argparse.ArgumentParser:
    """Return a parser with MODEL and its options.

    Args:
        command: The command's name, for the usage line.
        description: The text of `--help`.
        runs_model: Whether to add `--ensemble` and `--device`.
        has_default_model: Whether MODEL is optional. `cli.default_model` then supplies it.
    """
    parser = argparse.ArgumentParser(prog=format_shell_command(get_command_prefix(command)), description=description)
    model_help = "a run directory, a checkpoint, or a .npz or .pkl weights file"
    if has_default_model:
        model_help += "; by default a model=cnn run, trained once into the user's cache"
    parser.add_argument("model", metavar="MODEL", nargs="?" if has_default_model else None, help=model_help)
    parser.add_argument("--net", metavar="IMPORT_PATH", help="the class of a custom network, such as nets.LeNet")
    parser.add_argument(
        "--normalize", metavar="MEAN,STD", type=parse_mean_and_std, help="of a bare state dict's input; 0,1 for none"
    )
    parser.add_argument(
        "--activation",
        metavar="NAME[,NAME]",
        type=parse_activations,
        help="of a weights file: one for all hidden layers or one for each, such as relu, elu or leaky_relu:0.2",
    )
    if runs_model:
        parser.add_argument("--ensemble", action="store_true", help="average the runs in the directory MODEL")
        parser.add_argument("--device", default="cpu", metavar="cpu|auto|cuda|mps", help="cpu by default; also cuda:N")
    return parser


def add_reader_options(parser: argparse.ArgumentParser) -> None:
    """Add the flags that correspond to `data.label`, `data.size` and `data.pixel_range`."""
    group = parser.add_argument_group("for a table or an array whose layout is ambiguous")
    group.add_argument("--label", metavar="COLUMN", help="the label column: its name, first or last")
    group.add_argument("--size", metavar="HEIGHT,WIDTH", type=parse_image_size, help="of flat, non-square images")
    group.add_argument(
        "--pixel-range", metavar="LOW,HIGH", type=parse_pixel_range, help="the values of black and white"
    )


def get_reader_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return the values of `add_reader_options`'s flags, as arguments of `DataConfig`."""
    return {"label": arguments.label, "size": arguments.size, "pixel_range": arguments.pixel_range}


def reject_options(values: dict[str, Any], reason: str) -> None:
    """Raise a `UserError` for the first of `values`, which are keyed by argparse's `dest`, that is not None."""
    for name, value in values.items():
        if value is not None:
            flag = f"--{name.replace('_', '-')}"
            raise UserError(f"{flag} has no effect {reason}. Remove {flag}.")


def parse_activations(text: str) -> str | list[str]:
    names = [name.strip() for name in text.split(",")]
    return names[0] if len(names) == 1 else names


def parse_mean_and_std(text: str) -> tuple[float, float]:
    return _parse_pair(text, float, "MEAN,STD")


def parse_image_size(text: str) -> list[int]:
    height, width = _parse_pair(text, int, "HEIGHT,WIDTH")
    if min(height, width) < 1:
        raise argparse.ArgumentTypeError(f"expected sides of 1 or more, got {text!r}")
    return [height, width]


def parse_pixel_range(text: str) -> list[float]:
    low, high = _parse_pair(text, float, "LOW,HIGH")
    if not 0 < high - low < math.inf:
        raise argparse.ArgumentTypeError(f"expected finite values with LOW under HIGH, got {text!r}")
    return [low, high]


def load_model_argument(arguments: argparse.Namespace) -> "TrainedModel":
    """Load the model that the arguments of `build_model_parser` describe."""
    is_ensemble = getattr(arguments, "ensemble", False)
    weights_options = {"normalize": arguments.normalize, "activation": arguments.activation}
    if is_ensemble:
        reject_options(weights_options, "with --ensemble, as each run stores its own")
    else:
        _reject_directory_of_runs(arguments)
    with suspend_gc():
        from mnist_torch.inference.ensemble import load_ensemble
        from mnist_torch.inference.loading import load_model

    if is_ensemble:
        trained_model = load_ensemble(arguments.model, arguments.net)
    else:
        data = getattr(arguments, "data_root", None)
        trained_model = load_model(arguments.model, arguments.net, data=data, **weights_options)
    return trained_model.to(getattr(arguments, "device", "cpu"))


def _parse_pair[Number](text: str, number_type: type[Number], syntax: str) -> tuple[Number, Number]:
    try:
        first, second = map(number_type, text.split(","))
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected {syntax}, got {text!r}") from None
    return first, second


def _reject_directory_of_runs(arguments: argparse.Namespace) -> None:
    """List the runs to choose from. This precedes the import of torch, so that the list appears at once."""
    from mnist_torch.runs.listing import format_ambiguous_run_error, format_run_list, list_runs_by_start_time

    path = expand_user_path(arguments.model, "MODEL")
    if runs := list_runs_by_start_time(path):
        print(format_run_list(runs), file=sys.stderr if getattr(arguments, "json", False) else sys.stdout, flush=True)
        advice = "; or add --ensemble to average them" if hasattr(arguments, "ensemble") and len(runs) > 1 else ""
        raise UserError(format_ambiguous_run_error(path, runs) + advice)
