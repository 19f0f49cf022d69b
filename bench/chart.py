"""Draws speed ratios as bars."""

from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

LONGEST_BAR = 3.0  # longer ones are cut off, and keep their labels


def draw(ratios: dict[str, dict[str, float]], path: Path) -> None:
    """`ratios` has a series for each thread count, by model; or just one, named ""."""
    models = list(dict.fromkeys(model for series in ratios.values() for model in series))
    figure = Figure(figsize=(7, 1 + 0.36 * len(models)), layout="constrained")
    axes = figure.subplots()
    height = 0.8 / len(ratios)
    for number, (threads, series) in enumerate(ratios.items()):
        places = [models.index(model) + (number + 0.5) * height - 0.4 for model in series]
        lengths = [min(ratio, LONGEST_BAR) for ratio in series.values()]
        label = f"{threads} thread{'' if threads == '1' else 's'}"
        bars = axes.barh(places, lengths, height, label=label)
        axes.bar_label(bars, [f"{ratio:.2f}" for ratio in series.values()], padding=2, fontsize=8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(range(len(models)), models)
    axes.set_ylim(len(models) - 0.4, -0.6)
    axes.set_xlabel("The fastest peer's time over Ingot's")
    axes.spines[["top", "right"]].set_visible(False)
    if "" not in ratios:
        figure.legend(loc="outside upper right", ncols=len(ratios), frameon=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "ingot"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
