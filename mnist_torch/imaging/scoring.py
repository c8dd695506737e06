"""Batching the model's calls. A stage that needs the model is a generator, which yields requests and receives scores.

`gather_tasks` advances many such tasks together, so that each of their rounds is one batch, whether they are the lines
of a page or the images of a directory.
"""

from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np

from mnist_torch.imaging.components import Component

SOFTENING_EXPONENT = 0.4  # makes the uncertainty distinguish 99% from 99.99%
UNCERTAINTY_OFFSET = 0.16  # that of a clear digit, so that more characters do not cost more


class ScoringRequest(NamedTuple):
    component: Component
    slope: float  # of its text line


@dataclass(frozen=True, eq=False)
class CharacterCandidate:
    component: Component
    pixels: np.ndarray  # the model's input (H, W)
    probabilities: np.ndarray  # (classes,)
    calibrated_probabilities: np.ndarray  # the same, with a default temperature if the model has none
    cut_from: Component | None = None

    @property
    def uncertainty(self) -> float:
        return max(0, self.compute_softened_loss(SOFTENING_EXPONENT) - UNCERTAINTY_OFFSET)

    def compute_softened_loss(self, exponent: float) -> float:
        """Return the cross-entropy of the best class, with the logits multiplied by `exponent`."""
        softened = self.calibrated_probabilities**exponent
        return float(np.log(softened.sum() / softened.max()))


type ScoringTask[Result] = Generator[list[ScoringRequest], list[CharacterCandidate], Result]


def score_components(components: Sequence[Component], slope: float) -> ScoringTask[list[CharacterCandidate]]:
    """Return the model's scores for `components`, which lie on a text line of `slope`."""
    if not components:
        return []
    return (yield [ScoringRequest(component, slope) for component in components])


def gather_tasks[Result](tasks: Iterable[ScoringTask[Result]]) -> ScoringTask[list[Result]]:
    """Run `tasks` in lockstep, and return their results in order."""
    results: dict[int, Result] = {}
    pending: dict[int, tuple[ScoringTask[Result], list[ScoringRequest]]] = {}

    def advance_task(index: int, task: ScoringTask[Result], scores: list[CharacterCandidate] | None) -> None:
        try:
            pending[index] = task, next(task) if scores is None else task.send(scores)
        except StopIteration as stop:
            pending.pop(index, None)
            results[index] = stop.value

    for index, task in enumerate(tasks):
        advance_task(index, task, None)
    while pending:
        scores = iter((yield [request for _, requests in pending.values() for request in requests]))
        for index, (task, requests) in list(pending.items()):
            advance_task(index, task, list(islice(scores, len(requests))))
    return [results[index] for index in sorted(results)]


def run_task[Result](
    task: ScoringTask[Result], score_requests: Callable[[list[ScoringRequest]], list[CharacterCandidate]]
) -> Result:
    """Run `task` to its end, calling `score_requests` once for each round."""
    try:
        requests = next(task)
        while True:
            requests = task.send(score_requests(requests))
    except StopIteration as stop:
        return stop.value
