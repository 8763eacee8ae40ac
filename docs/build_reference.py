"""Writes docs/reference/ from the docstrings: `make docs`. griffe parses them, and griffe2md renders them."""

import inspect
import re
from pathlib import Path
from typing import Any

import griffe
import griffe2md
from pandas.api.extensions import no_default

import arrowgpu as ag
from tests.catalogue import surface

FOLDER = Path(__file__).parent / "reference"

# For each page: its title, and the name under which it shows each owner of `surface.classes()`.
PAGES = {
    "functions": ("Functions and errors", {"ag": "ag"}),
    "frame": ("Verbs of a frame", {"frame": "df.gpuvec"}),
    "series": ("Verbs of a series", {"series": "s.gpuvec"}),
    "expression": ("Verbs of a Polars expression", {"expression": "expr.gpuvec"}),
    "dask": ("Verbs on Dask", {"dask_frame": "ddf.gpuvec", "dask_series": "ds.gpuvec"}),
    "index": ("Indexes", {"Index": "ag.Index"}),
    "estimators": ("Estimators", {name: f"ag.{name}" for name in surface.ESTIMATORS}),
    "client": ("The Flight client", {"client": "client"}),
    "columns": (
        "Arrays, dtypes and rows",
        {
            f"{kind}_{part}": f"{kind}_{part}"
            for kind in ("tensor", "sparse")
            for part in ("array", "dtype", "row")
        },
    ),
}
# The names that have no docstring, by the first word of their lines in the public surface.
_LISTS = {
    "option": "[Options](../setup.md#options)",
    "metric": "[Metrics](../search.md#metrics)",
    "eval": "[Functions of `eval`](../kernels.md#eval)",
    "arrowgpu": "[Commands and flags](../setup.md#the-command-line)",
}
_NOTICE = "<!-- Generated from the docstrings by `make docs`. Do not edit. -->"


def pages() -> dict[str, str]:
    """The text of each file of the reference."""
    owners, promised = {"ag": ag, **surface.classes()}, list(surface.lines())
    texts, contents = {}, []
    for page, (title, shown) in PAGES.items():
        sections = [_section(name, owners[label], _names(label, promised)) for label, name in shown.items()]
        texts[f"{page}.md"] = _page(title, *sections)
        contents.append(f"| [{title}]({page}.md) | {_quoted(shown.values())} |")
    lists = [f"## {title}\n\n{_quoted(_after(f'{word} ', promised))}" for word, title in _LISTS.items()]
    texts["README.md"] = _page(
        "API reference",
        "`ag` is `arrowgpu`. `df` and `s` are a frame and a vector column of pandas, Polars or cuDF, and\n"
        "`ddf` and `ds` those of Dask. `expr` is a Polars expression, such as `pl.col(name)`.\n"
        "`client` comes from `ag.connect`; other Flight clients use the\n"
        "[protocol's commands](../internals/flight-protocol.md#commands).",
        "\n".join(["| Page | Members of |", "|---|---|", *contents]),
        *lists,
    )
    return texts


def _page(title: str, *parts: str) -> str:
    return "\n\n".join([_NOTICE, f"# {title}", *filter(None, map(str.strip, parts))]) + "\n"


def _after(prefix: str, lines: list[str]) -> list[str]:
    return [line.removeprefix(prefix) for line in lines if line.startswith(prefix)]


def _names(label: str, promised: list[str]) -> list[str]:
    return [line.partition("(")[0] for line in _after(f"{label}.", promised)]


def _quoted(names: Any) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _section(shown: str, owner: Any, names: list[str]) -> str:
    """The owner and its members, under the name that users know."""
    is_estimator = hasattr(owner, "fit")
    members, others = griffe.Module(shown), []
    for name in names:
        member = getattr(owner, name, None)
        if owner is ag and (name in surface.ESTIMATORS or name == "Index"):
            continue
        if name[0] == "_" or not _has_our_example(member):
            others.append(name)
        elif inspect.isroutine(member):
            members.set_member(name, _function(name, member))
        else:
            members.set_member(name, griffe.Attribute(name, docstring=_docstring(member)))
    head = _function(shown, owner) if is_estimator else griffe.Attribute(shown, docstring=_docstring(owner))
    parts = [
        _rendered(head, heading_level=2, show_root_heading=True),
        f"Also has {_quoted(others)}." if others else "",
        _rendered(members, heading_level=3, show_root_heading=False),
    ]
    return "\n\n".join(filter(None, parts))


def _has_our_example(member: Any) -> bool:
    """The rest are parameters, fitted attributes, and the interfaces of pandas, Arrow and Python."""
    defined = getattr(member, "fget", member)
    is_ours = getattr(defined, "__module__", "").startswith("arrowgpu.")
    return is_ours and ">>>" in (member.__doc__ or "")


def _function(name: str, function: Any) -> griffe.Function:
    parameters = [
        griffe.Parameter(each.name, kind=griffe.ParameterKind(each.kind.description), default=_default(each))
        for each in inspect.signature(function).parameters.values()
        if each.name != "self"
    ]
    return griffe.Function(name, parameters=griffe.Parameters(*parameters), docstring=_docstring(function))


def _default(parameter: inspect.Parameter) -> str | None:
    if parameter.default is parameter.empty:
        return None
    return "..." if parameter.default is no_default else repr(parameter.default)


def _docstring(documented: Any) -> griffe.Docstring:
    text = re.sub(r" +# doctest: .*", "", inspect.cleandoc(documented.__doc__))
    # griffe fences only the examples under a heading, and would read a sentence on the result as a type.
    if "\nExamples\n" not in text:
        text = text.replace("\n>>>", "\nExamples\n--------\n>>>", 1)
    text = re.sub(r"Returns\n-+\n(?!.*\n )", "Returns:\n--------\n", text)
    text = re.sub(r"\nReturns\n-+\n(.*)\n +", r"\nReturns:\n--------\n`\1`: ", text)
    docstring = griffe.Docstring(text, parser="numpy", parser_options={"warnings": False})
    docstring.parsed[:] = map(_plain, docstring.parsed)
    return docstring


def _plain(section: Any) -> Any:
    """The section in a form that needs no anchors or styles, which a repository page lacks."""
    if isinstance(section, griffe.DocstringSectionAttributes):
        return griffe.DocstringSectionParameters(section.value, title="Attributes:")
    if isinstance(section, griffe.DocstringSectionAdmonition):
        return griffe.DocstringSectionText(f"**{section.title.rstrip(':')}:** {section.value.contents}")
    return section


def _rendered(described: griffe.Object, **style: Any) -> str:
    config: Any = {
        "line_length": 100,
        "summary": False,
        "separate_signature": not described.is_attribute,
        **style,
    }
    text = griffe2md.render_object_docs(described, config, format_md=True)
    return re.sub(r"(?m) \N{EN DASH}$", "", text).strip()


if __name__ == "__main__":
    for old in FOLDER.glob("*.md"):
        old.unlink()
    FOLDER.mkdir(exist_ok=True)
    for name, text in pages().items():
        (FOLDER / name).write_text(text, encoding="utf-8")
