import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from actrec.video import View, sample_views
from actrec.video.sampling import step_frames
from tests.synth import frame_numbers, numbered_frames, write_video

STILLS = View(size=40, crop=False, clip_length=1)
CLIPS = View(size=30, crop=False, clip_length=16)


@pytest.mark.parametrize("count", [1, 15, 16, 17, 300])
def test_one_pass_gives_each_view_its_frames(tmp_path, decoded, count):
    sampled = sample_views(write_video(tmp_path / "a.mp4", numbered_frames(count)), [STILLS, CLIPS])
    assert (sampled.frame_count, sampled.damaged_frames, len(decoded)) == (count, 0, count)
    for view, frames in sampled.frames.items():
        steps = step_frames(count, view.clip_length)
        assert frame_numbers(frames.pixels[frames.index]) == steps
        assert frame_numbers(frames.pixels) == np.unique(steps).tolist()
        assert frames.pixels.shape[1:] == (view.size, view.size, 3)
        assert (frames.pixels.dtype, frames.index.dtype) == (np.uint8, np.int64)


@pytest.mark.parametrize(("crop", "size", "left"), [(False, (56, 56), 0), (True, (84, 56), 14)])
def test_scaling_is_antialiased_bilinear_with_no_colour_bias(tmp_path, crop, size, left):
    random = np.random.default_rng(0)
    colours = Image.fromarray(random.integers(60, 196, (4, 6, 3), np.uint8)).resize((300, 200))
    picture = Image.fromarray((colours + random.integers(-50, 51, (200, 300, 1))).astype(np.uint8))
    path = write_video(tmp_path / "a.mkv", [np.asarray(picture)], codec="ffv1")
    view = View(size=56, crop=crop, clip_length=1)
    pixels = sample_views(path, [view]).frames[view].pixels[0].astype(float)

    def error(resample):
        return pixels - np.asarray(picture.resize(size, resample))[:, left : left + 56]

    assert np.abs(error(Image.Resampling.BILINEAR)).mean() < 1
    assert np.abs(error(Image.Resampling.BILINEAR).mean(axis=(0, 1))).max() < 0.4
    assert np.abs(error(Image.Resampling.NEAREST)).mean() > 10


def test_memory_does_not_grow_with_length(tmp_path, ffmpeg):
    short = write_video(tmp_path / "short.mp4", np.zeros((20, 240, 320, 3), np.uint8))
    ffmpeg("-stream_loop", 199, "-i", short, "-c", "copy", long := tmp_path / "long.mp4")
    script = """
import pathlib, resource, sys
from actrec.video import View, sample_views
for name in sys.argv[1:]:
    count = sample_views(pathlib.Path(name), [View(size=32, crop=True, clip_length=16)]).frame_count
    print(count, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024)
"""
    output = subprocess.check_output([sys.executable, "-c", script, short, long])
    few, before_mib, many, after_mib = map(int, output.split())
    assert (few, many) == (20, 4000)
    assert after_mib - before_mib < 20  # the frames come to 440 MiB
