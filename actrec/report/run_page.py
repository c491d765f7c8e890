"""The report of one run."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from actrec.report.pages import write_page
from actrec.report.plots import learning_curves
from actrec.report.text import caveats, score_lines

if TYPE_CHECKING:
    from actrec.training.metrics import Metrics
    from actrec.training.plan import Plan

_LONGEST_LIST = 20


def write_run_report(path: Path, plan: Plan[Any], metrics: Metrics) -> None:
    scores = metrics.test or metrics.val
    confusion = scores.confusion if scores else []
    cells = [(n, true, said) for true, row in enumerate(confusion) for said, n in enumerate(row) if n]
    write_page(
        path,
        "run.html",
        name=path.parent.resolve().name,
        plan=plan,
        settings=vars(plan.config) | vars(plan.recipe) | {"split": plan.split, "seed": plan.seed},
        metrics=metrics,
        scores=scores,
        stream_weights=metrics.training.stream_weights,
        score_lines=score_lines(metrics),
        caveats=list(caveats(metrics)),
        curves=learning_curves(metrics.training) if metrics.training.epochs else None,
        cells=cells,
        true_totals=[sum(row) for row in confusion],
        predicted_totals=[sum(column) for column in zip(*confusion, strict=True)],
        confused=sorted((c for c in cells if c[1] != c[2]), key=lambda cell: -cell[0])[:_LONGEST_LIST],
        mistakes=scores.mistakes[:_LONGEST_LIST] if scores else [],
    )
