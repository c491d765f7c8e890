"""Plots as inline SVG. They hold none of the user's text, as a page takes them unescaped."""

import io
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from actrec.training.metrics import Training


def learning_curves(training: Training) -> str:
    from matplotlib import rc_context  # Slow to import.
    from matplotlib.figure import Figure

    figure, numbers = Figure((11, 3)), range(1, len(training.epochs) + 1)
    panels = figure.subplots(1, 2, gridspec_kw={"left": 0.05, "right": 0.99, "bottom": 0.16, "wspace": 0.14})
    for axes, title, name, scale in zip(
        panels, ("Loss", "Top-1, %"), ("loss", "top1"), (1, 100), strict=True
    ):
        for part, field, colour in ("training", name, "#8893a2"), ("validation", f"val_{name}", "#1463c4"):
            if None not in (values := [getattr(epoch, field) for epoch in training.epochs]):
                axes.plot(numbers, [scale * v for v in values], ".-", color=colour, label=part, gid=field)
        axes.axvline(training.chosen_epoch, color="#566170", linestyle="--")
        axes.set(title=title, xlabel="epoch", ylim=(0, None), xticks=numbers[:: len(numbers) // 8 + 1])
    panels[0].legend(loc="upper right")
    with rc_context({"svg.hashsalt": "", "svg.fonttype": "none"}):  # Else ids are random, and text is curves.
        figure.savefig(text := io.StringIO(), format="svg", metadata={"Creator": None, "Date": None})
    return "<svg" + text.getvalue().partition("<svg")[2]
