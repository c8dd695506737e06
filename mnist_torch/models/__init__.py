"""The networks. To add one, see docs/own-model.md."""

from collections.abc import Callable

from torch import nn

from mnist_torch.models.cnn import Cnn
from mnist_torch.models.dense import Dense

# A checkpoint stores a key of this table and never an import path, so loading one cannot run arbitrary code.
ARCHITECTURES: dict[str, Callable[..., nn.Module]] = {"cnn": Cnn, "dense": Dense}
BUILT_IN_ARCHITECTURES = tuple(ARCHITECTURES)  # before users register theirs
