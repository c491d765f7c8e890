import os
import signal
import subprocess
import sys
import time
from itertools import count
from pathlib import Path

import pytest

from actrec.errors import ActrecError, VideoError
from actrec.video import DecodePool, read_frames
from tests.synth import frame_numbers, numbered_frames, write_video
from tests.video.jobs import act


def run(pool, *actions):
    return list(pool.map(act, [(action,) for action in actions]))


@pytest.fixture(scope="module")
def pool():
    with DecodePool(2) as pool:
        yield pool


def test_results_come_in_order_from_workers_without_torch(pool):
    big = bytes(5_000_000)
    assert run(pool, "slow", 1, "print", big, "torch") == ["slow", 1, "print", big, False]


def test_a_failure_or_a_crash_costs_one_job(pool):
    failed, one, crashed, two = run(pool, "fail", 1, "crash", 2)
    assert (one, two, type(failed), type(crashed)) == (1, 2, VideoError, VideoError)
    assert str(failed) == "no good" and "crashed (exit status -9)" in str(crashed)


def test_a_bug_is_raised_with_its_traceback(pool):
    with pytest.raises(KeyError, match="oops") as caught:
        run(pool, "bug")
    assert "jobs.py" in caught.value.__notes__[0]
    assert run(pool, 1) == [1]


def test_jobs_are_taken_lazily(pool):
    numbers = count()
    results = pool.map(act, zip(numbers), ahead=3)
    assert [next(results), next(results), next(numbers)] == [0, 1, 5]


def test_a_relative_path_follows_the_working_folder(pool, tmp_path, monkeypatch):
    run(pool, "slow", "slow")
    write_video(tmp_path / "a.mp4", numbered_frames(3))
    monkeypatch.chdir(tmp_path)
    assert frame_numbers(next(pool.map(read_frames, [("a.mp4",)]))) == [0, 1, 2]


def test_a_hang_costs_one_job():
    with DecodePool(1, timeout_s=0.4) as pool:
        before, hung, after = run(pool, "pid", "hang", "pid")
    assert isinstance(hung, VideoError) and "more than 0.4 seconds" in str(hung)
    assert before != after
    for pid in before, after:
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)


def test_a_job_may_outlast_the_stall_limit_only_while_it_reads():
    with DecodePool(1, stall_s=0.5) as pool:
        busy, hung = run(pool, "busy", "hang")
    assert busy == "busy" and "hung for 0.5 seconds" in str(hung)


def test_an_abandoned_map_frees_its_workers(pool):
    started = time.monotonic()
    results = pool.map(act, [("slow",), ("hang",), ("hang",), ("hang",)])
    assert next(results) == "slow"
    del results
    assert run(pool, 1, 2, 3) == [1, 2, 3]
    assert time.monotonic() - started < 30


def test_a_pool_needs_a_worker():
    with pytest.raises(ActrecError, match="at least 1, got 0"):
        DecodePool(0)


@pytest.mark.parametrize(("sent", "said"), [(signal.SIGINT, "interrupted\n"), (signal.SIGKILL, "")])
def test_workers_of_an_unguarded_script_end_with_it_in_silence(tmp_path, sent, said):
    (script := tmp_path / "script.py").write_text(f"""
import signal, sys
sys.path.insert(0, {str(Path(__file__).parents[2])!r})
from actrec.video import DecodePool
from tests.video.jobs import act
signal.signal(signal.SIGINT, signal.default_int_handler)
print("started", flush=True)
try:
    with DecodePool(2) as pool:
        list(pool.map(act, [("hang",)]))
except KeyboardInterrupt:
    print("interrupted")
""")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, script], start_new_session=True, **pipes) as parent:
        assert parent.stderr.readline() == "hanging\n"
        os.killpg(parent.pid, sent)
        # The worker shares stderr, so this returns only once it has gone too.
        assert parent.communicate(timeout=20) == ("started\n" + said, "")
