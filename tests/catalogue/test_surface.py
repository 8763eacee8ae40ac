"""The public surface is what tests/public_surface.txt promises, and all of it has examples."""

from pathlib import Path

import arrowgpu as ag
from tests.catalogue import surface

SNAPSHOT = Path(__file__).parents[1] / "public_surface.txt"


def test_nothing_promised_has_gone_or_changed():
    """A line may change only by gaining an optional argument."""
    found = set(surface.lines())
    assert [line for line in SNAPSHOT.read_text().splitlines() if line not in found] == []


def test_nothing_is_public_by_accident():
    """What is meant to last is added with `python -m tests.catalogue.surface > tests/public_surface.txt`."""
    promised = set(SNAPSHOT.read_text().splitlines())
    assert [line for line in surface.lines() if line not in promised] == []


def test_every_public_name_has_an_example():
    public = {f"ag.{name}": getattr(ag, name) for name in ag.__all__}
    for label, owner in surface.classes().items():
        for name in surface.members(owner):
            if not _is_of_pandas_interface(owner, name):
                public[f"{label}.{name}"] = getattr(owner, name)
    assert [name for name, thing in public.items() if ">>>" not in (thing.__doc__ or "")] == []


def _is_of_pandas_interface(owner, name):
    """pandas documents these. `toDict` is its JSON hook, and `value_counts` joined its base class in 3.0."""
    inherited = any(hasattr(base, name) for base in owner.__mro__ if base.__module__.startswith("pandas"))
    return inherited or name in ("toDict", "value_counts")
