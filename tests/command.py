"""`actrec` with the tiny backbones, two-video shards and frequent checkpoints, for a process of its own."""

import os
import signal
import tempfile
from pathlib import Path

import pytest

from actrec.cli import main
from actrec.features import writer
from actrec.training import state
from tests.tiny import register


def run(words=None):
    writer.SHARD_VIDEOS, state.CHECKPOINT_EVERY_S, state._CHECKPOINT_TIME_SHARE = 2, 0, 1000
    with tempfile.TemporaryDirectory() as folder:
        register(pytest.MonkeyPatch(), Path(folder))
    main(words)


def die_at_third_call(owner, name):
    original, calls = getattr(owner, name), []

    def counted(*arguments):
        calls.append(original(*arguments))
        if len(calls) == 3:
            os.kill(os.getpid(), signal.SIGKILL)

    setattr(owner, name, counted)


if __name__ == "__main__":
    if os.environ.get("DOOMED_RANK", "none") == os.environ.get("RANK"):
        die_at_third_call(writer, "write_shard")
        die_at_third_call(state.TrainingState, "save")
    run()
