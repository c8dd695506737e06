from torchvision import datasets

from mnist_torch.data.registry import CLOTHES, EMNIST_SPLITS, HIRAGANA


def test_class_names_equal_torchvision():
    assert list(CLOTHES) == datasets.FashionMNIST.classes
    assert list(HIRAGANA) == datasets.KMNIST.classes
    emnist_classes = datasets.EMNIST.classes_split_dict
    assert {split: "".join(names).removeprefix("N/A") for split, names in emnist_classes.items()} == EMNIST_SPLITS
