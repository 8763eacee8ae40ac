"""A GPU's `CentreOperations`."""

from collections.abc import Iterable, Iterator

import numpy as np

from arrowgpu.backends.cuda.card import Card
from arrowgpu.backends.cuda.launch import Variant


def variants(card: Card, value_types: Iterable[np.dtype]) -> Iterator[Variant]:
    yield from ()
