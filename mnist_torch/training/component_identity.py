"""The `code` entry of a checkpoint: `NAME#HASH` for each user component."""

from torch import nn

from mnist_torch.errors import UserError
from mnist_torch.models.custom import ModelFactory, get_import_path, import_factory
from mnist_torch.training.code_hash import hash_code, hash_network
from mnist_torch.training.components import UserComponents
from mnist_torch.utils.console import print_warning


def hash_user_components(
    components: UserComponents, factory: ModelFactory | None, network: nn.Module
) -> dict[str, str]:
    """Identify each component that the user provides."""
    identities = {}
    if components.callback is not None:
        identities["callback"] = _format_identity(components.callback, components.callback_hash)
    for argument in ("optimizer", "loss", "transform", "scheduler"):
        component = getattr(components, argument)
        if component is not None:
            identities[argument] = _format_identity(component, hash_code(component))
    if factory is not None:
        identities["model"] = _format_identity(factory, hash_network(network, import_factory(factory)))
    return identities


def merge_resumed_identities(stored: dict[str, str], current: dict[str, str]) -> dict[str, str]:
    """Return the identities of a resumed run. A component whose code has changed gets both of its hashes.

    Raises:
        UserError: If the run is resumed with more or fewer components than it started with.
    """
    # A callback is optional when resuming, and the run keeps the identity of the one that it began with.
    current = {key: value for key, value in current.items() if key != "callback"}
    if "callback" in stored:
        current["callback"] = stored["callback"]
    advice = "To train further with other components, use init="
    if missing := sorted(stored.keys() - current.keys()):
        name = stored[missing[0]].partition("#")[0]
        raise UserError(f"this run began with {missing[0]}={name}: pass it to fit again. {advice}")
    if added := sorted(current.keys() - stored.keys()):
        raise UserError(f"this run had no {added[0]}=. {advice}")
    merged = dict(stored)
    for argument, identity in current.items():
        if identity.rpartition("#")[2] != stored[argument].rpartition("#")[2]:
            print_warning(
                f"the code of the {argument} has changed since this run began, so compare will list it separately"
            )
            merged[argument] = f"{stored[argument]}+{identity}"
    return merged


def _format_identity(component: object, code_hash: str) -> str:
    return f"{get_import_path(component).rpartition('.')[2]}#{code_hash}"
