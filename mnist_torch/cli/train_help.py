"""The options and the help text of `train`. Imports no Hydra, so that tab completion can use it."""

import argparse
import textwrap
from pathlib import Path
from typing import NamedTuple

from mnist_torch.config.catalog import ALLOWED_VALUES, list_config_groups
from mnist_torch.utils.console import format_shell_command, get_command_prefix


class Option(NamedTuple):
    """A flag of `train`. `metavar` is empty if it takes no value."""

    flags: tuple[str, ...]
    metavar: str
    description: str


MAX_ROW_WIDTH = 78  # the rows of a section are indented by 2
EXAMPLES = {
    "model=mlp trainer.epochs=5 optimizer.lr=0.01": "the sigmoid MLP, with two overrides",
    "experiment=cnn_fast": "99% accuracy in the shortest time",
    "model=cnn data=custom data.root=train.csv": "a custom dataset: a table, arrays or directories of images",
    "-m model=mlp optimizer=sgd,adam 'seed=range(3)'": "a sweep of six runs, for `compare`",
}
SETTINGS = {
    "trainer.epochs=5": "passes over the training set; may be a fraction",
    "trainer.batch_size=100": "samples per step",
    "trainer.schedule=cosine": f"learning rate: {', '.join(ALLOWED_VALUES['trainer.schedule'])}",
    "trainer.device=cpu": ", ".join(ALLOWED_VALUES["trainer.device"]),
    "trainer.precision=bfloat16": ", ".join(ALLOWED_VALUES["trainer.precision"]),
    "optimizer.lr=0.01": "peak learning rate",
    "optimizer.weight_decay=0.1": "weight decay coefficient",
    "'model.hidden=[128,64]'": "widths of the hidden layers",
    "model.activation=relu": ", ".join(ALLOWED_VALUES["model.activation"]),
    "model.init=he": f"weights: {', '.join(ALLOWED_VALUES['model.init'])}, or a std",
    "model.dropout=0.2": "dropout probability",
    "data.train_size=1000": "number of training samples",
    "data.val_size=5000": "number of validation samples",
    "data.augment=false": "whether to augment the training images",
    "name=baseline": "label in the directory name and in compare",
    "seed=1": "the same seed gives the same weights",
    "hydra.run.dir=outputs/mine": "run directory; default: outputs/DATE_MODEL",
    "resume=outputs/mine": "resume an interrupted run",
    "init=outputs/mine": "fine-tune that model in a new run",
}
OPTIONS = (
    Option(("--cfg",), "job", "print the resolved config of the run, and exit"),
    Option(("-m", "--multirun"), "", "run every combination of comma-separated values"),
    Option(("--config-dir",), "DIR", "a directory of custom config files"),
    Option(("--config-name",), "NAME", "the primary config file in that directory"),
    Option(("--hydra-help",), "", "list Hydra's other options"),
)


def build_parser() -> argparse.ArgumentParser:
    """Return a parser that describes the arguments of `train` for tab completion. Hydra parses the real ones."""
    parser = argparse.ArgumentParser()
    parser.add_argument("overrides", nargs="*", metavar="OVERRIDE")
    for option in OPTIONS:
        if option.metavar:
            parser.add_argument(*option.flags, metavar=option.metavar)
        else:
            parser.add_argument(*option.flags, action="store_true")
    return parser


def format_train_help(config_directory: Path | None) -> str:
    """Return the text of `train --help`.

    Args:
        config_directory: The value of `--config-dir`, whose choices are listed with the built-in ones.
    """
    command = format_shell_command(get_command_prefix("train"))
    examples = []
    for arguments, description in EXAMPLES.items():
        examples += [f"# {description}", f"{command} {arguments}"]
    groups = {f"{group}=": ", ".join(choices) for group, choices in list_config_groups(config_directory).items()}
    options = {f"{', '.join(option.flags)} {option.metavar}".strip(): option.description for option in OPTIONS}
    sections = {
        "Examples": examples,
        "Config groups. Each model (default: softmax) and experiment is a preset": _format_rows(groups),
        "Main settings, with example values. The defaults depend on the model": _format_rows(SETTINGS),
        "Options": _format_rows(options),
    }
    paragraphs = [f"usage: {command} [GROUP=CHOICE ...] [SETTING=VALUE ...]"]
    for title, lines in sections.items():
        paragraphs.append("\n  ".join([f"{title}:", *lines]))
    return "\n\n".join(paragraphs)


def _format_rows(descriptions: dict[str, str]) -> list[str]:
    width = max(map(len, descriptions))
    lines = []
    for name, description in descriptions.items():
        lines += textwrap.wrap(f"{name:<{width}}  {description}", MAX_ROW_WIDTH, subsequent_indent=" " * (width + 2))
    return lines
