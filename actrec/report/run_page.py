"""The report of one run."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from actrec.report.pages import write_page
from actrec.report.text import NO_VALIDATION, caveats
from actrec.training.metrics import Metrics
from actrec.training.plan import Plan

_LONGEST_LIST = 20


@dataclass(frozen=True)
class _Chart:
    """Curves by name, each a value for every epoch, on an axis from zero to `top`."""

    title: str
    top: float
    curves: dict[str, list[float]]


def write_run_report(folder: Path, plan: Plan[Any], metrics: Metrics) -> None:
    scores = metrics.test or metrics.val
    confusion = scores.confusion if scores else []
    cells = [(n, true, said) for true, row in enumerate(confusion) for said, n in enumerate(row) if n]
    write_page(
        folder / "report.html",
        "run.html",
        name=folder.resolve().name,
        plan=plan,
        settings=vars(plan.config) | vars(plan.recipe) | {"split": plan.split, "seed": plan.seed},
        metrics=metrics,
        scores=scores,
        no_validation=NO_VALIDATION,
        caveats=list(caveats(metrics)),
        charts=_charts(metrics),
        cells=cells,
        true_totals=[sum(row) for row in confusion],
        predicted_totals=[sum(column) for column in zip(*confusion, strict=True)],
        confused=sorted((c for c in cells if c[1] != c[2]), key=lambda cell: -cell[0])[:_LONGEST_LIST],
        mistakes=scores.mistakes[:_LONGEST_LIST] if scores else [],
    )


def _charts(metrics: Metrics) -> list[_Chart]:
    if not (epochs := metrics.training.epochs):
        return []
    losses = {
        "training": [epoch.loss for epoch in epochs],
        "validation": [epoch.val_loss for epoch in epochs if epoch.val_loss is not None],
    }
    accuracies = {
        "training": [100 * epoch.top1 for epoch in epochs],
        "validation": [100 * epoch.val_top1 for epoch in epochs if epoch.val_top1 is not None],
    }
    top = int(max(losses["training"] + losses["validation"])) + 1
    return [_Chart("Loss", top, losses), _Chart("Top-1, %", 100, accuracies)]
