"""Measurements as they are taken, printed as Markdown."""

from dataclasses import dataclass, field


@dataclass
class Measurement:
    work: str
    ms: float
    peers: dict[str, float] = field(default_factory=dict)
    cold_ms: float | None = None
    exact: tuple[int, int] | None = None
    """Hits found exact, and hits checked."""
    note: str = ""


class Report:
    def __init__(self) -> None:
        self.measurements: list[Measurement] = []

    def section(self, title: str) -> None:
        print(f"\n### {title}\n\n| Work | ms | First call | Peers, ms (times slower) | Exact hits | Note |")
        print("|---|---|---|---|---|---|", flush=True)

    def add(self, measured: Measurement) -> None:
        self.measurements.append(measured)
        cells = [
            measured.work,
            figure(measured.ms),
            "" if measured.cold_ms is None else figure(measured.cold_ms),
            ", ".join(
                f"{name} {figure(ms)} ({ms / measured.ms:.2f}x)" for name, ms in measured.peers.items()
            ),
            "" if measured.exact is None else "{:,} of {:,}".format(*measured.exact),
            measured.note,
        ]
        print(f"| {' | '.join(cells)} |", flush=True)

    @property
    def all_exact(self) -> bool:
        return all(m.exact[0] == m.exact[1] for m in self.measurements if m.exact is not None)


def figure(ms: float) -> str:
    return f"{ms:,.0f}" if ms >= 100 else f"{ms:.3g}"
