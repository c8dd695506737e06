"""Reading a run's gradient norms from its event files."""

from mnist_torch.errors import UserError
from mnist_torch.runs.directory import RunDirectory

GRADIENT_NORM_TAG_PREFIX = "train/gradient_norm/"  # followed by the parameter's name

GradientNorms = dict[str, dict[int, float]]  # parameter name -> step -> norm


def read_gradient_norms(run_directory: RunDirectory) -> GradientNorms:
    """Return the logged norms, from the first layer to the last. Biases are omitted, as they track their layer.

    Raises:
        UserError: If the run has no gradient norms.
    """
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(str(run_directory.get_event_directory()), size_guidance={"scalars": 0}).Reload()
    norms = {}
    for tag in events.Tags()["scalars"]:
        if tag.startswith(GRADIENT_NORM_TAG_PREFIX) and not tag.endswith("bias"):
            parameter_name = tag.removeprefix(GRADIENT_NORM_TAG_PREFIX)
            norms[parameter_name] = {event.step: event.value for event in events.Scalars(tag)}
    if not norms:
        raise UserError(
            f"{run_directory.path} has no gradient norms: its event file is missing, or is from an earlier version"
        )
    return norms
