"""The estimates that a job shows, by a clock of the test's own."""

import logging
import re
from types import SimpleNamespace

import pytest

from actrec.runtime import progress


@pytest.fixture
def totals(monkeypatch, caplog):
    """Runs steps of the given seconds, and gives each line's estimate of the whole time, or None."""
    now = [0.0]
    monkeypatch.setattr(progress, "time", SimpleNamespace(perf_counter=lambda: now[0]))
    monkeypatch.setattr(progress, "_FIRST_LINE_AFTER_S", -1)
    monkeypatch.setattr(progress, "_LINE_EVERY_S", -1)
    caplog.set_level(logging.INFO, "actrec")

    def run(steps):
        with progress.progress("Working", len(steps)) as advance:
            for seconds in steps:
                now[0] += seconds
                advance(1)
        found = [re.search(r"left of (?:(\d+) days?, )?(\d+):(\d+):(\d+)", line) for line in caplog.messages]
        units = 86400, 3600, 60, 1
        return [m and sum(int(n or 0) * s for n, s in zip(m.groups(), units, strict=True)) for m in found]

    return run


@pytest.mark.parametrize(
    "steps",
    [
        pytest.param([30] + [0.05] * 999, id="a slow start"),
        pytest.param([20, 15] + [0.5] * 200, id="a second network loads"),
        pytest.param([0.5] * 6 + [25] + [0.5] * 400, id="an early stall"),
        pytest.param([20] + [0] * 7 + ([6] + [0] * 7) * 30, id="batches"),
        pytest.param([100] * 50, id="slow steps"),
        pytest.param([1.5, 6, 2, 12, 3] * 40, id="uneven videos"),
    ],
)
def test_an_estimate_is_sound_and_comes_in_time(steps, totals):
    found = totals(steps)
    assert found[0] is None
    assert all(found[len(steps) // 4 :])
    assert all(0.5 < total / sum(steps) < 2 for total in found if total)
