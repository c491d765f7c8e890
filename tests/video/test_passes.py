import pytest

from actrec.video import DecodePool, Video
from actrec.video.passes import continuations
from tests.synth import numbered_frames, write_video
from tests.video.jobs import act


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
