"""Drawn columns and triples, in every library, against a plain Python reference."""

import operator
from random import Random

import pytest

import arrowgpu as ag
from tests.filters.drawing import TYPES, Lists

ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
OPERATORS = [*ORDERINGS, "==", "!=", "in", "not in"]
ROWS, TRIPLES = 18, 16
REFUSED = "refused"


def reference(drawn, cells, op, meanings):
    """The positions that pass, or REFUSED."""
    if isinstance(drawn, Lists) and op not in ("in", "not in"):
        return REFUSED
    if drawn.is_ordered and op in ORDERINGS:
        if meanings[0] not in drawn.order:
            return REFUSED
        cells = [None if cell is None else drawn.order.index(cell) for cell in cells]
        meanings = [drawn.order.index(meanings[0])]

    def passes(cell):
        if op in ORDERINGS:
            return ORDERINGS[op](cell, meanings[0])
        elements = cell if isinstance(cell, list) else [cell]
        is_among = any(element == meaning for element in elements for meaning in meanings)
        return is_among == (op in ("==", "in"))

    return [at for at, cell in enumerate(cells) if cell is not None and cell == cell and passes(cell)]


def draw_triple(random, drawn, cells):
    op = random.choice(OPERATORS + ["in", "not in"] * (8 if isinstance(drawn, Lists) else 1))
    is_list = op.endswith("in")
    literals = [drawn.literal(random) for _ in range(random.choice([0, 1, 2, 3, 9]) if is_list else 1)]
    written, expected = [pair[0] for pair in literals], reference(drawn, cells, op, [p[1] for p in literals])
    if random.random() < 0.12:
        written[-1:], expected = [random.choice(drawn.wrong)], REFUSED
    if is_list and random.random() < 0.2:
        written.append(random.choice([None, float("nan")]))
    return ("x", op, written if is_list else written[0]), expected


def outcome(passing, where):
    try:
        return passing(where)
    except ag.ArrowGpuError as error:
        if not isinstance(error, TypeError) or "column 'x' holds" not in str(error):
            raise
        return REFUSED


@pytest.mark.parametrize("null_share", [0, 0.25])
def test_every_library_gives_the_rows_of_the_reference(carrier, null_share):
    wrong = []
    for drawn in (drawn for drawn in TYPES if carrier.holds(drawn.type)):
        random = Random(f"{drawn.type} {null_share} {type(carrier).__name__}")
        cells = [None if random.random() < null_share else drawn.cell(random) for _ in range(ROWS)]
        passing = carrier.load(drawn.array(cells))
        tried = [draw_triple(random, drawn, cells) for _ in range(TRIPLES)]
        sound = [pair for pair in tried if pair[1] != REFUSED]
        (first, in_first), (second, in_second), (third, in_third) = random.choices(sound, k=3)
        tried.append(([[first, second], [third]], sorted({*in_first} & {*in_second} | {*in_third})))
        for where, expected in tried:
            if (found := outcome(passing, where)) != expected:
                wrong.append(f"{drawn.type}: {where!r} of {cells} gave {found}, not {expected}")
    assert not wrong, "\n".join(wrong)
