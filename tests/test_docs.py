"""The manual's links lead somewhere, and its API reference is current and complete."""

import re
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from docs import build_reference

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("notebooks/*.md")])


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def links(page):
    inline = [child for token in tokens(page) for child in token.children or ()]
    targets = [token.attrGet("href") or token.attrGet("src") for token in inline]
    return [target for target in targets if target and "://" not in target]


def anchors(page):
    """Those that a repository page gives to the headings."""
    found = tokens(page)
    headings = [found[at + 1] for at, token in enumerate(found) if token.type == "heading_open"]
    titles = ["".join(child.content for child in heading.children) for heading in headings]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def leads_somewhere(link, source):
    path, _, anchor = link.partition("#")
    target = source.parent / path if path else source
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    assert [link for link in links(page) if not leads_somewhere(link, page)] == []


def test_pages_that_the_source_cites_exist():
    patterns = "arrowgpu/**/*.py", "arrowgpu/**/*.cu*", "benchmarks/**/*.py", "notebooks/*.ipynb"
    texts = [path.read_text(encoding="utf-8") for pattern in patterns for path in ROOT.glob(pattern)]
    cited = set(re.findall(r"docs/[\w/-]+\.md(?:#[\w-]+)?", "\n".join(texts)))
    assert cited
    assert [link for link in cited if not leads_somewhere(link, ROOT / "README.md")] == []


def test_the_readme_lists_every_page():
    listed = {ROOT / link for link in links(ROOT / "README.md")}
    assert {*ROOT.glob("docs/*.md"), *ROOT.glob("docs/internals/*.md")} - listed == set()


def test_the_reference_is_current():
    stored = {path.name: path.read_text(encoding="utf-8") for path in build_reference.FOLDER.iterdir()}
    built = build_reference.pages()
    stale = sorted(name for name in {*stored, *built} if stored.get(name) != built.get(name))
    assert stale == [], "run `make docs`"


def test_the_reference_has_every_public_name():
    text = "".join(path.read_text(encoding="utf-8") for path in build_reference.FOLDER.iterdir())
    sections = {part.partition("`")[0]: part for part in text.split("\n## `")[1:]}
    shown = {label: name for _, owners in build_reference.PAGES.values() for label, name in owners.items()}
    promised = re.findall(r"(?m)^(\w+)\.(\w+)", (ROOT / "tests" / "public_surface.txt").read_text())
    assert promised
    assert [
        (label, name)
        for label, name in promised
        if f"# `{shown[label]}.{name}`" not in text
        and not re.search(f"(?m)^Also has .*`{name}`", sections[shown[label]])
    ] == []
