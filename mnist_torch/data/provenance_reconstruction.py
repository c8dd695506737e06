"""Recovering the sample roles of a checkpoint that has none. This needs the images, so `migration` cannot do it."""

from contextlib import suppress
from dataclasses import replace

from mnist_torch.config.schema import Config
from mnist_torch.data.image_dataset import ImageDataset
from mnist_torch.data.ingest.input_spec import InputSpec
from mnist_torch.data.loading import load_split
from mnist_torch.data.provenance import UNKNOWN_PROVENANCE, UNTRAINED, DataProvenance
from mnist_torch.data.splits import compute_default_split
from mnist_torch.errors import UserError


def reconstruct_provenance(
    provenance: DataProvenance, config: Config, input_spec: InputSpec, loaded: ImageDataset
) -> DataProvenance:
    """Derive the roles and fingerprints from the run's config, if its training data can be found.

    Args:
        provenance: The stored provenance, without roles.
        config: The run's config.
        input_spec: The model's input requirements.
        loaded: A dataset that is already in memory, and may be the run's.

    Returns:
        The completed provenance, or `provenance` itself if the data is unavailable.
    """
    assert provenance.checksums
    dataset: ImageDataset | None = loaded
    is_local = provenance.root or provenance.name == "mnist"  # anything else would start a download
    if loaded.checksum != provenance.checksums[0] and is_local:
        data_config = replace(config.data, name=provenance.name, split=provenance.split, root=provenance.root)
        with suppress(UserError):
            dataset = load_split(data_config, input_spec, train=True)
    if not dataset or dataset.checksum != provenance.checksums[0]:
        return provenance
    splits = compute_default_split(dataset, config.data.val_size, config.data.train_size)
    derived = splits.build_provenance(config.data, UNTRAINED if config.init is None else UNKNOWN_PROVENANCE)
    return replace(
        provenance,
        roles=derived.roles,
        trained_on=derived.trained_on,
        validated_on=derived.validated_on,
        val_size=derived.val_size,
    )
