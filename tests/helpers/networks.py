"""Custom networks, an optimizer and a loss, as users write them. Some tests copy this file to the working directory."""

import random

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn


class LeNet(nn.Module):
    def __init__(self, width=120, dropout=0.0):
        super().__init__()
        self.first, self.second = nn.Conv2d(1, 6, 5, padding=2), nn.Conv2d(6, 16, 5)
        self.head = nn.Sequential(
            nn.Linear(400, width), nn.ReLU(), nn.Dropout(dropout), nn.Linear(width, 84), nn.ReLU(), nn.Linear(84, 10)
        )

    def forward(self, x):
        x = F.max_pool2d(self.first(x).relu(), 2)
        x = F.max_pool2d(self.second(x).relu(), 2)
        return self.head(x.view(len(x), -1))


class ExampleNet(nn.Module):
    """The MNIST network of pytorch/examples, which returns log-probabilities."""

    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(1, 32, 3), nn.ReLU(), nn.Conv2d(32, 64, 3), nn.ReLU(), nn.MaxPool2d(2))
        self.head = nn.Sequential(nn.Dropout(0.25), nn.Linear(9216, 128), nn.ReLU(), nn.Dropout(), nn.Linear(128, 10))

    def forward(self, x):
        return self.head(self.features(x).flatten(1)).log_softmax(1)


class Small(nn.Module):
    def __init__(self, width=32):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Flatten(), nn.Linear(784, width), nn.ReLU(), nn.Dropout(0.1), nn.Linear(width, 10)
        )

    def forward(self, x):
        return self.layers(x)


class Rebinding(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(784, 10)
        self.register_buffer("seen", torch.zeros(()))

    def forward(self, x):
        if self.training:
            self.seen = self.seen + 1
        return self.linear(x.flatten(1))


class Counting(Small):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return self.layers(x)


class Jittering(Small):
    def forward(self, x):
        return self.layers(x * random.uniform(0.9, 1.1) + np.random.normal(0, 0.1) if self.training else x)


class Lion(torch.optim.Optimizer):
    def __init__(self, parameters, lr=1e-3):
        super().__init__(parameters, {"lr": lr})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for p in group["params"]:
                average = self.state[p].setdefault("average", torch.zeros_like(p))
                p -= group["lr"] * average.lerp(p.grad, 0.1).sign()
                average.lerp_(p.grad, 0.01)


def focal(logits, labels):
    losses = F.cross_entropy(logits, labels, reduction="none")
    return ((1 - (-losses).exp()) ** 2 * losses).mean()
