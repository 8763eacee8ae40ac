"""Cross-validation folds: which rows are asked about, and which may answer."""

from collections.abc import Iterable, Iterator
from math import prod
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from arrowgpu.errors import InvalidTypeError, InvalidValueError


class Fold(NamedTuple):
    train: np.ndarray
    """True for each row that may be a neighbour."""
    test: np.ndarray
    """The positions of the rows whose neighbours are wanted."""


def folds_of(cv: Any, targets: np.ndarray, known: np.ndarray, groups: np.ndarray | None) -> Iterable[Fold]:
    """Folds in which only rows of `known` target train, and no row or group is on both sides."""
    if isinstance(cv, Integral) and not isinstance(cv, bool):
        fold_of = _shuffled_folds(int(cv), len(targets), groups)
        return (Fold(known & (fold_of != fold), np.flatnonzero(fold_of == fold)) for fold in range(int(cv)))
    if isinstance(cv, str | bytes) or not (hasattr(cv, "split") or isinstance(cv, Iterable)):
        raise InvalidTypeError(
            "cv must be a number of folds, a scikit-learn splitter, or (train, test) pairs of positions, "
            f"not {cv!r:.80}"
        )
    return _checked(_splits(cv, targets, known, groups) if hasattr(cv, "split") else cv, known, groups)


def _shuffled_folds(count: int, rows: int, groups: np.ndarray | None) -> np.ndarray:
    """Each row's fold. It does not depend on the targets, and a sorted frame does not skew it."""
    if count < 2:
        raise InvalidValueError(f"cv must be at least 2, not {count}; to use no folds, give reference=")
    units, unit_of = rows, np.arange(rows)
    if groups is not None:
        is_used = np.bincount(groups) > 0
        units, unit_of = int(is_used.sum()), (np.cumsum(is_used) - 1)[groups]
    if 0 < units < count:
        raise InvalidValueError(
            f"cv={count} needs at least {count} {'rows' if groups is None else 'groups'} and the frame has "
            f"{units}; ask for fewer folds"
        )
    fold_of = np.empty(units, np.int64)
    # NumPy promises that this generator's stream will never change.
    for fold, members in enumerate(np.array_split(np.random.RandomState(0).permutation(units), count)):
        fold_of[members] = fold
    return fold_of[unit_of]


def _splits(cv: Any, targets: np.ndarray, known: np.ndarray, groups: np.ndarray | None) -> Iterator[Any]:
    if targets.ndim > 1:
        # The class of a one-hot target.
        targets = targets.reshape(len(targets), prod(targets.shape[1:])).argmax(axis=1)
    # A stratifying splitter refuses NaN, so unknown targets make a class of their own.
    labels = np.where(known, targets, targets[known].min(initial=0) - 1)
    try:
        yield from cv.split(np.zeros((len(labels), 1), np.int8), labels, groups) if len(labels) else ()
    except ValueError as error:
        raise InvalidValueError(
            f"cv: {type(cv).__name__} cannot split this frame ({error}); change the splitter, or groups="
        ) from error


def _checked(splits: Iterable[Any], known: np.ndarray, groups: np.ndarray | None) -> Iterator[Fold]:
    tested = np.zeros(len(known), bool)
    for fold, split in enumerate(splits):
        train, test = _as_masks(split, fold, len(known))
        if (train & test).any():
            raise InvalidValueError(
                f"cv: row {(train & test).argmax()} is on both sides of fold {fold}, and would see its own "
                "target; keep the train and test rows apart"
            )
        if (tested & test).any():
            raise InvalidValueError(
                f"cv: expected each row in at most one test set, and found row {(tested & test).argmax()} "
                f"again in fold {fold}; use a splitter that partitions the rows, such as KFold"
            )
        if groups is not None and (leaking := test & np.isin(groups, groups[train])).any():
            raise InvalidValueError(
                f"cv: the group of row {leaking.argmax()} is on both sides of fold {fold}; use a splitter "
                "that respects groups, such as GroupKFold, or a number of folds"
            )
        tested |= test
        yield Fold(train & known, np.flatnonzero(test))


def _as_masks(split: Any, fold: int, rows: int) -> np.ndarray:
    masks = np.zeros((2, rows), bool)
    try:
        for mask, side in zip(masks, split, strict=True):
            if len(side):
                mask[np.asarray(side)] = True
    except (TypeError, ValueError, IndexError) as error:
        raise InvalidValueError(
            f"cv: expected fold {fold} to be a (train, test) pair of positions below {rows:,}, and found "
            f"{split!r:.80} ({error})"
        ) from None
    return masks
