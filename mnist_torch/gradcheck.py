"""Compare autograd's gradients, in float64 on real images, with the NumPy derivation and finite differences."""

import argparse
from typing import TYPE_CHECKING

from tabulate import tabulate

from mnist_torch.cli.runner import run_command, suspend_gc
from mnist_torch.errors import UserError, validate_option
from mnist_torch.utils.console import format_shell_command, get_command_prefix

if TYPE_CHECKING:
    from mnist_torch.config.schema import Config
    from mnist_torch.gradient_check.comparison import GradientComparison

BATCH_SIZE = 32
MODEL_NAMES = ("softmax", "mlp", "cnn")
EXAMPLES = """examples:
  %(prog)s cnn
  %(prog)s mlp 'model.hidden=[20,20]' model.activation=tanh
  %(prog)s experiment=cnn_fast"""


def build_parser() -> argparse.ArgumentParser:
    """Return the command's argument parser."""
    parser = argparse.ArgumentParser(
        prog=format_shell_command(get_command_prefix("gradcheck")),
        description=__doc__,
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    # No `choices`: if the model is omitted, this positional receives the first override.
    parser.add_argument("model", nargs="?", metavar="|".join(MODEL_NAMES), help="with no arguments: softmax and mlp")
    parser.add_argument("overrides", nargs="*", metavar="OVERRIDE", help="as for train")
    parser.add_argument("--config-dir", metavar="DIR", help="a directory of custom config files")
    return parser


def main() -> int:
    """Run the command with the arguments in `sys.argv`. Return 1 if a gradient is outside its tolerance."""
    parser = build_parser()
    arguments = parser.parse_intermixed_args()
    overrides = arguments.overrides
    if arguments.model in MODEL_NAMES:
        overrides = [f"model={arguments.model}", *overrides]
    elif arguments.model is not None:
        overrides = [arguments.model, *overrides]
    for override in overrides:
        if "=" not in override and not override.startswith("~"):
            parser.error(
                f"expected KEY=VALUE, got {override}. "
                f"Begin with one of {', '.join(MODEL_NAMES)}, or write model=NAME or experiment=NAME"
            )

    flags = ["--config-dir", arguments.config_dir] if arguments.config_dir else []
    override_lists = [overrides] if overrides else [["model=softmax"], ["model=mlp"]]
    results = [check_model([*flags, *override_list]) for override_list in override_lists]
    return 0 if all(results) else 1


def check_model(overrides: list[str]) -> bool:
    """Print the gradient comparison of the model that `train` would build.

    Args:
        overrides: The arguments of `train`.

    Returns:
        Whether every gradient is within tolerance.

    Raises:
        UserError: If the config or data is invalid, the model is custom, or `init` or `resume` is set.
    """
    with suspend_gc():
        import torch

        from mnist_torch.config.compose import compose_request
        from mnist_torch.data.loading import load_datasets
        from mnist_torch.data.splits import split_dataset
        from mnist_torch.gradient_check.comparison import build_random_model, compare_gradients
        from mnist_torch.models.classifier import ModelSpec
        from mnist_torch.training.auto_config import resolve_auto_config
        from mnist_torch.utils.memory import translate_oom_error

    request = compose_request(overrides)
    _validate_config(request.config)
    dataset, test_dataset = load_datasets(request.config.data)
    splits = split_dataset(dataset, test_dataset, request.config.data)
    config = resolve_auto_config(request, dataset).config
    spec = ModelSpec(config.model, dataset.image_size, dataset.classes, *splits.pixel_statistics)
    pixels, labels = dataset.get_batch(torch.arange(min(BATCH_SIZE, len(dataset))))

    torch.manual_seed(config.seed)
    with translate_oom_error("check a smaller model"):
        model = build_random_model(spec)
        comparisons = compare_gradients(model, pixels.double(), labels, config.trainer.label_smoothing or 0)

    print(f"{request.choices['model']}: relative error against autograd, on {len(labels)} images")
    if config.model.get("fixed_first"):
        print("W1 and b1 are fixed, so training computes no gradient for them")
    print(_format_table(comparisons), end="\n\n")
    return all(comparison.is_within_tolerance for comparison in comparisons)


def _validate_config(config: "Config") -> None:
    from mnist_torch.models.layer_factories import ACTIVATIONS

    if "_target_" in config.model:
        raise UserError(
            "model: expected a built-in model, got a custom one, which has no NumPy derivation. "
            "Use torch.autograd.gradcheck"
        )
    activation = config.model.get("activation", [])
    for name in activation if isinstance(activation, list) else [activation]:
        expected = f"one of {', '.join(ACTIVATIONS)}, which have a NumPy derivation"
        validate_option(str(name) in ACTIVATIONS, "model.activation", name, expected)
    for option, value in (("init", config.init), ("resume", config.resume)):
        if value:
            raise UserError(f"{option}: expected null, got {value}. gradcheck uses random weights, so remove {option}=")


def _format_table(comparisons: "list[GradientComparison]") -> str:
    from mnist_torch.gradient_check.comparison import TOLERANCES

    reference_headers = [f"{reference}\n< {TOLERANCES[reference]:.0e}" for reference in comparisons[0].errors]
    rows = [
        [comparison.parameter_name, comparison.shape, *comparison.errors.values(), comparison.status]
        for comparison in comparisons
    ]
    return tabulate(rows, ["parameter", "shape", *reference_headers, ""], floatfmt=".1e", missingval="too small")


if __name__ == "__main__":
    run_command(main)
