import pytest

from actrec.video import DecodePool, Video
from actrec.video.passes import continuations, in_passes
from tests.synth import numbered_frames, write_video
from tests.video.jobs import act, slow_pid


@pytest.fixture(scope="module")
def pool():
    with DecodePool(3) as pool:
        yield pool


def test_only_the_segments_of_a_file_that_allows_no_seeking_share_a_pass(pool, tmp_path):
    for name in "a.ts", "b.ts", "c.mp4":
        write_video(tmp_path / name, numbered_frames(10))
    names = "a.ts", "a.ts", "a.ts", "b.ts", "c.mp4", "c.mp4", "absent.ts", "absent.ts"
    videos = [Video(tmp_path / f"{name}#t={start},{start + 1}") for start, name in enumerate(names)]
    assert continuations(videos, pool) == [False, True, True] + [False] * 5


def test_jobs_that_follow_each_other_stay_with_one_worker(pool):
    jobs = [("slow pid",)] * 6
    assert len({*pool.map(act, jobs)}) > 1
    assert len({*pool.map(act, jobs, follows=[False] + [True] * 5)}) == 1


@pytest.mark.parametrize(("name", "stays"), [("a.ts", True), ("a.mp4", False)])
def test_a_recording_that_allows_no_seeking_is_read_by_one_worker(name, stays, pool, tmp_path):
    write_video(tmp_path / name, numbered_frames(10))
    jobs = [(Video(tmp_path / f"{name}#t={start},{start + 1}"),) for start in range(6)]
    assert (len({*in_passes(pool, slow_pid, jobs)}) == 1) == stays
