"""Real text that needs no download: the docstrings of the installed NumPy, SciPy, pandas and scikit-learn.

Each is written by that project's contributors, and is under its BSD 3-Clause licence.
"""

import inspect
import re
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from typing import Any

import pandas as pd

# Each library's modules or classes whose public members are read.
_HOMES = {
    "numpy": "linalg fft",
    "scipy": "fft integrate interpolate linalg ndimage optimize signal spatial spatial.distance stats",
    "pandas": "Series DataFrame",
    "sklearn": "cluster decomposition ensemble feature_selection impute linear_model manifold metrics "
    "model_selection neighbors preprocessing svm tree",
}
_HEADING = re.compile(r"^(\w[\w ]*)\n-{3,}\n", re.MULTILINE)
_REFERENCE = re.compile(r"^([\w.]+) ?:(.*(?:\n +.*)*)", re.MULTILINE)
_WORD = re.compile(r"\b[A-Za-z]{2,}\b")
_MARKUP = re.compile(r":\w+:(?=`)|[`*]")
# References would give away the answers to `see_also`.
_SKIPPED = {"See Also", "See also", "References"}
_FEWEST_WORDS = 3


def paragraphs(everything: bool = False) -> pd.DataFrame:
    """The summary of each function and class, and of pandas' methods.

    With `everything`, every paragraph of prose in their docstrings and in those of every class's methods.
    """
    rows = []
    for name, member in _members(everything).items():
        texts = (
            (section, _plain(paragraph))
            for section, body in _sections(member).items()
            for paragraph in re.split(r"\n\n+|\n(?=\S+ : )", body)
            if section not in _SKIPPED
            and not paragraph.lstrip().startswith((">>>", "..", name.split(".")[-1] + "("))
        )
        prose = [(section, text) for section, text in texts if _is_prose(text)]
        for at, (section, text) in enumerate(prose):
            section = section or ("Description" if at else "Summary")
            if everything or section == "Summary":
                rows.append((name.partition(".")[0], _kind(name, member), name, section, text))
    return pd.DataFrame(rows, columns=["library", "kind", "name", "section", "text"])


def see_also() -> pd.DataFrame:
    """Each distinct `question` that a "See Also" section uses to describe another member, its `answer`."""
    members, rows = _members(False), []
    for name, member in members.items():
        library, home = name.partition(".")[0], name.rpartition(".")[0]
        for target, text in _REFERENCE.findall(_sections(member).get("See Also", "")):
            named = [full for full in (f"{home}.{target}", f"{library}.{target}", target) if full in members]
            if named and _is_prose(text):
                rows.append((_plain(text), named[0]))
    return pd.DataFrame(rows, columns=["question", "answer"]).drop_duplicates("question", ignore_index=True)


@cache
def _members(with_methods: bool) -> dict[str, Any]:
    members = {}
    for library, homes in _HOMES.items():
        module = import_module(library)
        members |= _public(library, module)
        for home in homes.split():
            name = f"{library}.{home}"
            members |= _public(name, getattr(module, home) if home[0].isupper() else import_module(name))
    if with_methods:
        for name, member in list(members.items()):
            members |= _public(name, member) if inspect.isclass(member) else {}
    return members


def _public(prefix: str, home: Any) -> Iterator[tuple[str, Any]]:
    for name in sorted(getattr(home, "__all__", None) or dir(home)):
        # Unlike getattr, this loads no submodule and wakes no deprecated name.
        member = inspect.getattr_static(home, name, None)
        if callable(member) and not name.startswith("_"):
            yield f"{prefix}.{name}", member


def _kind(name: str, member: Any) -> str:
    if inspect.isclass(member):
        return "class"
    return "method" if name.rpartition(".")[0] in _classes() else "function"


@cache
def _classes() -> set[str]:
    return {name for name, member in _members(False).items() if inspect.isclass(member)}


def _sections(member: Any) -> dict[str, str]:
    """The docstring's parts by heading; the opening part has none."""
    parts = ["", *_HEADING.split(inspect.getdoc(member) or "")]
    return dict(zip(parts[::2], parts[1::2], strict=True))


def _is_prose(text: str) -> bool:
    return len(_WORD.findall(text)) >= _FEWEST_WORDS


def _plain(text: str) -> str:
    return " ".join(_MARKUP.sub("", text).split())
