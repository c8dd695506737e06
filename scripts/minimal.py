"""Softmax regression on MNIST with the textbook PyTorch loop: `python scripts/minimal.py`.

It is equivalent to `experiment=tutorial` without logging or checkpoints, and scores the same 90.24%.
"""

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader

from mnist_torch import IdxDataset

# The images are in file order, so every run gives the same result. For more than one epoch, add shuffle=True.
train_loader = DataLoader(IdxDataset(train=True), batch_size=100)
test_set = IdxDataset(train=False)

model = nn.Linear(28 * 28, 10)  # h = x W + b
nn.init.zeros_(model.weight)
nn.init.zeros_(model.bias)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

for step, (images, labels) in enumerate(train_loader, start=1):  # (100, 1, 28, 28) in [0, 1], and (100,)
    logits = model(images.flatten(1))  # (100, 10)
    loss = F.cross_entropy(logits, labels)  # includes the softmax

    optimizer.zero_grad()  # otherwise backward() accumulates into the previous step's gradients
    loss.backward()  # fills model.weight.grad and model.bias.grad, as derived in docs/derivation.md
    optimizer.step()  # W -= lr * dL/dW, and the same for b

    if step == 1 or step % 100 == 0:
        print(f"step {step:3}  loss {loss.item():.4f}")

correct_count = 0
with torch.no_grad():  # evaluation needs no gradients
    for images, labels in DataLoader(test_set, batch_size=1000):
        predictions = model(images.flatten(1)).argmax(dim=1)
        correct_count += (predictions == labels).sum().item()
print(f"test accuracy {correct_count / len(test_set):.2%}")
