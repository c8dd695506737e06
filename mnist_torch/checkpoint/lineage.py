"""Recognizing trained weights that come back inside a user's module, such as under a new last layer.

The registry is process-wide, because nothing else connects a loaded model to the module that the user builds from it.
A model adds one hash for each matrix. Models with the same splits, such as the jobs of a sweep, share one provenance.
"""

import hashlib

from isal import isal_zlib
from torch import Tensor, nn

from mnist_torch.data.provenance import UNKNOWN_PROVENANCE, DataProvenance

MIN_MATRIX_SIZE = 64  # smaller matrices may be equal by coincidence
WeightHash = tuple[int, int]  # the size and checksum of a matrix
_initial_hashes: set[WeightHash] = set()
_provenance_by_hash: dict[WeightHash, DataProvenance] = {}
_provenance_by_digest: dict[bytes, DataProvenance] = {}


def register_initial_weights(model: nn.Module) -> None:
    """Record untrained weights. A frozen or unused layer keeps them, and the same seed reproduces them."""
    _initial_hashes.update(_hash_matrices(model))


def register_trained_weights(model: nn.Module, provenance: DataProvenance) -> None:
    """Record the weights of a model that is returned to the user."""
    provenance = _provenance_by_digest.setdefault(_compute_digest(provenance), provenance)
    for weight_hash in _hash_matrices(model) - _initial_hashes:
        _provenance_by_hash[weight_hash] = _merge_provenance(_provenance_by_hash.get(weight_hash), provenance)


def find_provenance(model: nn.Module) -> DataProvenance | None:
    """Return the provenance of any registered weights in `model`. Conflicting ones give an unknown provenance."""
    provenance = None
    for weight_hash in sorted(_hash_matrices(model)):
        if match := _provenance_by_hash.get(weight_hash):
            provenance = _merge_provenance(provenance, match)
    return provenance


def _merge_provenance(first: DataProvenance | None, second: DataProvenance) -> DataProvenance:
    if first is None or first is second:
        return second
    return first if _to_bytes(first.trained_on) == _to_bytes(second.trained_on) else UNKNOWN_PROVENANCE


def _compute_digest(provenance: DataProvenance) -> bytes:
    """Hash every field but `root`, which differs between runs that each keep a copy of the same in-memory data."""
    digest = hashlib.sha256(repr(provenance.to_portable_dict()).encode())
    for samples in (provenance.roles, provenance.trained_on, provenance.validated_on):
        content = _to_bytes(samples)
        digest.update(b"unknown" if content is None else len(content).to_bytes(8) + content)
    return digest.digest()


def _to_bytes(samples: Tensor | None) -> bytes | None:
    return None if samples is None else samples.numpy().tobytes()


def _hash_matrices(model: nn.Module) -> set[WeightHash]:
    matrices = (parameter.detach().float().cpu().numpy() for parameter in model.parameters() if parameter.ndim > 1)
    return {
        (matrix.size, isal_zlib.crc32(matrix.tobytes()))
        for matrix in matrices
        if matrix.size >= MIN_MATRIX_SIZE and matrix.any()
    }
