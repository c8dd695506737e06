"""`fit` and `sweep`: training from Python."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from mnist_torch.config.compose import compose_request
from mnist_torch.config.job_label import format_job_label
from mnist_torch.config.python_overrides import Overrides, convert_overrides
from mnist_torch.config.search_path import ConfigSearchPath, extract_search_path
from mnist_torch.config.sweep import expand_sweep
from mnist_torch.config.sweep_composer import SweepComposer
from mnist_torch.data.batch_transform import BatchTransform
from mnist_torch.errors import UserError
from mnist_torch.models.custom import ModelFactory
from mnist_torch.optim.custom_scheduler import SchedulerFactory
from mnist_torch.optim.protocol import OptimizerFactory
from mnist_torch.runs.directory import RunDirectory
from mnist_torch.training.components import Callback, UserComponents, compose_with_components
from mnist_torch.training.loggers.console import ConsoleLogger, format_relative_path
from mnist_torch.training.losses import CustomLoss
from mnist_torch.training.result import RunResult
from mnist_torch.training.runner import run_training
from mnist_torch.utils.console import format_shell_command


class SweepResults(list[RunResult]):
    """A list of results whose `repr` is the table of `compare`. Concatenation preserves the type."""

    def __add__(self, other: list[RunResult]) -> "SweepResults":  # type: ignore[override]
        return SweepResults([*self, *other])

    def __radd__(self, other: list[RunResult]) -> "SweepResults":
        return SweepResults([*other, *self])

    def __repr__(self) -> str:
        return self.compare(format="text") or super().__repr__()

    def _repr_html_(self) -> str | None:
        return self.compare(format="html") or None

    def compare(self, baseline: str | None = None, format: str = "markdown") -> str:
        """Return the table of the `compare` command for these runs.

        Args:
            baseline: The `name` or the settings of the group that the others are compared with.
            format: "markdown", "text", "csv", "latex" or "html".
        """
        from mnist_torch.runs.comparison_output import format_comparison

        return format_comparison([result.folder for result in self], baseline, format)


def fit(
    overrides: Overrides = (),
    *,
    model: ModelFactory | None = None,
    data: Any = None,
    test: Any = None,
    optimizer: OptimizerFactory | None = None,
    loss: CustomLoss | None = None,
    transform: BatchTransform | None = None,
    scheduler: SchedulerFactory | None = None,
    callback: Callback | None = None,
    quiet: bool = False,
) -> RunResult:
    """Train one run, as the `train` command does: `fit(["trainer.epochs=3"], model=LeNet)`.

    Args:
        overrides: Config overrides, as a list in the syntax of the command line or as a dict by dotted key.
        model: An `nn.Module`, which is copied, or a class or function that returns one. It maps (B, 1, H, W) to logits.
            With `model=mlp` or another preset among the overrides, it is trained under that preset's settings.
        data: Training data: `(images, labels)` as arrays or tensors, or a torch Dataset of `(image, label)`.
        test: Test data, in the same forms.
        optimizer: A function from the parameters to a `torch.optim.Optimizer`.
        loss: A function from `(logits, labels)` or `(logits, labels, model)` to a scalar.
        transform: A function from `(images, labels)` to `(images, labels or soft targets)`, for each training batch.
        scheduler: A function from `(optimizer, total_steps)` to a torch `LRScheduler`, in place of `trainer.schedule`.
        callback: Called after each validation, with the new row of the history and the model. A dict of numbers
            that it returns joins the history, and raising `StopTraining` ends the run.
        quiet: Whether to print only warnings.

    Returns:
        The metrics, the history and the best model.

    Raises:
        UserError: If an argument, a setting or the data is invalid, or training diverges.
        KeyboardInterrupt: After SIGINT or SIGTERM, once the run is saved.
    """
    components = UserComponents(model, data, test, optimizer, loss, callback, quiet, transform, scheduler)
    search_path, overrides = extract_search_path(convert_overrides(overrides, "fit"))
    request = compose_with_components(overrides, partial(compose_request, search_path=search_path), components)
    return run_training(request, components)


def sweep(overrides: Overrides = (), **components: Any) -> SweepResults:
    """Call `fit` for each combination of values: `print(sweep(["seed=range(5)"], model=LeNet))`.

    Args:
        overrides: Config overrides, in the syntax of `train --multirun`, or a dict such as `{"seed": range(5)}`.
        **components: The keyword arguments of `fit`.

    Returns:
        The results of the jobs that succeeded. A failed job is reported on stderr.

    Raises:
        UserError: If the overrides are invalid, or every job fails.
    """
    search_path, overrides = extract_search_path(convert_overrides(overrides, "sweep"))
    outcomes = list(run_sweep_jobs(overrides, search_path, UserComponents(**components)))
    results = SweepResults(outcome for outcome in outcomes if isinstance(outcome, RunResult))
    if not results:
        raise UserError(f"every job failed; the first: {outcomes[0]}")
    return results


def run_sweep_jobs(
    overrides: Sequence[str], search_path: ConfigSearchPath, components: UserComponents
) -> Iterator[RunResult | str]:
    """Run the jobs in order, and yield each one's result or error message."""
    composer, console = SweepComposer(search_path), ConsoleLogger(components.quiet)
    jobs = expand_sweep(overrides, composer)
    sweep_directory = format_relative_path(jobs[0].output_directory.parent)
    console.print_line(f"starting a sweep of {len(jobs):,} jobs in {sweep_directory}")
    console.print_line(f"view its curves with: {format_shell_command(['tensorboard', '--logdir', sweep_directory])}")
    for index, job in enumerate(jobs):
        console.print_line(f"job {index}: {' '.join(job.overrides)}")
        try:
            request = compose_with_components(job.overrides, composer.compose, components)
            request = replace(request, output_directory=job.output_directory)
            yield run_training(request, components, format_job_label(job.overrides, overrides))
        except Exception as error:
            yield RunDirectory(job.output_directory).report_failed_job(error, index, job.overrides)
