"""A bar chart of how much sooner than cuVS each search finishes."""

from pathlib import Path

from benchmarks.report import Measurement, figure


def draw(measurements: list[Measurement], card: str, path: Path) -> None:
    from matplotlib.figure import Figure

    shown = [measured for measured in measurements if "cuVS" in measured.peers][::-1]
    chart = Figure(figsize=(8.5, 1.2 + 0.3 * len(shown)), layout="constrained")
    axes = chart.subplots()
    bars = axes.barh([m.work for m in shown], [m.peers["cuVS"] / m.ms for m in shown], color="#3b7ea1")
    axes.bar_label(bars, [f"{figure(m.ms)} ms against {figure(m.peers['cuVS'])}" for m in shown], padding=4)
    axes.axvline(1, color="0.3", linewidth=1)
    axes.margins(x=0.35, y=0.01)
    axes.set(xlabel="Times faster than cuVS brute force in float32", title=f"Exact search, {card}")
    axes.spines[["top", "right"]].set_visible(False)
    chart.savefig(path, dpi=110)
