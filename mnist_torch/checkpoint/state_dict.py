"""Loading a bare state dict, as `torch.save(net.state_dict(), path)` writes it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from mnist_torch.checkpoint.input_scaling import OTHER_DATA_HINT, HypothesisScorer, InputScaling, is_clearly_better
from mnist_torch.data.image_dataset import ImageDataset
from mnist_torch.data.provenance import DataProvenance
from mnist_torch.errors import UserError, validate_option
from mnist_torch.models.classifier import Classifier, ModelSpec
from mnist_torch.models.custom import ModelFactory, get_import_path
from mnist_torch.models.factory import build_model
from mnist_torch.utils.console import print_warning

STATE_DICT_KEYS = ("state_dict", "model_state_dict", "model")  # under which training scripts nest one


def find_state_dict(content: Any) -> dict[str, Tensor] | None:
    """Return the state dict in a loaded file, unless the file is a checkpoint of this package or has none."""
    if not isinstance(content, dict) or "format" in content:
        return None
    for candidate in (content, *map(content.get, STATE_DICT_KEYS)):
        if isinstance(candidate, dict) and candidate and all(isinstance(value, Tensor) for value in candidate.values()):
            return candidate
    return None


def build_model_from_state_dict(
    path: Path,
    weights: dict[str, Tensor],
    factory: ModelFactory | None,
    normalize: tuple[float, float] | str | None,
    load_dataset: Callable[[], ImageDataset],
) -> tuple[Classifier, DataProvenance]:
    """Build the user's network and load `weights` into it.

    Args:
        path: The file, for messages.
        weights: The state dict.
        factory: The network.
        normalize: Its input's mean and standard deviation, a value of `model.normalize`, or None to infer it.
        load_dataset: Returns the training images, which supply the input size and the classes.

    Raises:
        UserError: If `factory` is missing or does not match, or the normalization cannot be inferred.
    """
    if factory is None:
        raise UserError(
            f"{path} is a bare state dict, which does not describe its network. Add --net nets.YourNet, and "
            "--normalize MEAN,STD as it was trained (0,1 for none); in Python, net= and normalize="
        )
    scorer = HypothesisScorer(load_dataset())

    def build_scaled_model(scaling: InputScaling) -> Classifier:
        settings = {"_target_": get_import_path(factory), "normalize": scaling.normalization}
        spec = ModelSpec(settings, scorer.dataset.image_size, scorer.dataset.classes, scaling.mean, scaling.std)
        model = build_model(spec, factory)
        try:
            model.net.load_state_dict(_remove_wrapper_prefix(weights, model.net))
        except RuntimeError as error:
            cause = str(error).splitlines()[1].strip()
            raise UserError(f"{path} does not match {get_import_path(factory)}: {cause}") from None
        return model

    if isinstance(normalize, str):
        standard = scorer.compute_standardization()
        normalize = (0 if normalize == "none" else standard.mean, standard.std if normalize == "standardize" else 1)
    if normalize:
        validate_option(normalize[1] > 0, "--normalize", normalize, "a mean and a standard deviation over 0")
        scaling = InputScaling("", *normalize)
    else:
        scaling = _infer_scaling(path, scorer, build_scaled_model)
    return build_scaled_model(scaling), scorer.provenance


def _remove_wrapper_prefix(weights: dict[str, Tensor], network: nn.Module) -> dict[str, Tensor]:
    """Remove a prefix of all keys, such as DataParallel's `module.`, if that gives keys of `network`."""
    expected_keys, unwrapped = network.state_dict().keys(), weights
    while expected_keys.isdisjoint(unwrapped):
        prefix = next(iter(unwrapped)).partition(".")[0] + "."
        if not all(key.startswith(prefix) for key in unwrapped):
            return weights
        unwrapped = {key.removeprefix(prefix): tensor for key, tensor in unwrapped.items()}
    return unwrapped


def _infer_scaling(path: Path, scorer: HypothesisScorer, build: Callable[[InputScaling], Classifier]) -> InputScaling:
    accuracies = {scaling: scorer.measure_accuracy(build(scaling)) for scaling in scorer.list_scalings()}
    best, second, *_ = sorted(accuracies, key=lambda scaling: -accuracies[scaling])
    best_score = scorer.describe_accuracy(accuracies[best])
    if accuracies[best] < scorer.required_accuracy:
        raise UserError(f"{path} scores at best {best_score}. Pass its --normalize MEAN,STD. {OTHER_DATA_HINT}")
    if not is_clearly_better(accuracies[best], accuracies[second]):
        options = ", ".join(f"{scaling.mean:g},{scaling.std:g} for {scaling.description}" for scaling in accuracies)
        raise UserError(
            f"{path}: could not infer how its input was normalized. Add --normalize, or normalize=: {options}. "
            "With init=, set model.normalize=none or standardize"
        )
    print_warning(f"{path.name} is run on {best.description}, with which it scores {best_score}")
    return best
