from mnist_torch.config.catalog import ALLOWED_VALUES
from mnist_torch.config.schema import PRECISIONS, SCHEDULES
from mnist_torch.models.classifier import NORMALIZATIONS
from mnist_torch.models.layer_factories import ACTIVATIONS


def test_allowed_values_equal_the_implemented_values():
    keys = ("model.activation", "model.normalize", "trainer.schedule", "trainer.precision")
    offered = [set(ALLOWED_VALUES[key]) for key in keys]
    assert offered == [set(ACTIVATIONS), set(NORMALIZATIONS), set(SCHEDULES), set(PRECISIONS)]
