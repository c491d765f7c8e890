import csv
import io
import re

import av
import numpy as np
import pytest
from PIL import Image

from actrec.errors import ActrecError, VideoError
from actrec.video import View, container, read_clips, read_frames, sample_views
from actrec.video.display import Scaler
from actrec.video.opening import open_source
from tests.synth import frame_numbers, numbered_frames, write_images, write_video

GROUPS = {"g": "10", "bf": "2"}
X264 = {"x264-params": "keyint=10:scenecut=0:bframes=2:b-adapt=0"}
OPEN_GOP = {"x264-params": X264["x264-params"] + ":open-gop=1"}
X265 = {"x265-params": "log-level=none:keyint=10:scenecut=0:pools=none"}


def clips(path, positions, length=4):
    return list(map(frame_numbers, read_clips(path, [(p, 24) for p in positions], length=length, fps=25)))


@pytest.mark.parametrize(
    ("name", "settings", "seeks"),
    [
        ("a.mp4", {"options": X264}, True),
        ("open.mp4", {"options": OPEN_GOP}, True),
        ("fragments.mp4", {"options": X264, "muxer": {"movflags": "frag_keyframe+empty_moov"}}, True),
        ("hevc.mp4", {"codec": "libx265", "options": X265}, True),
        ("a.mkv", {"options": X264}, True),
        ("a.webm", {"options": {"g": "10"}}, True),
        ("refresh.mp4", {"options": {"x264-params": "keyint=10:intra-refresh=1"}}, None),
        ("live.webm", {"options": {"g": "10"}, "muxer": {"live": "1"}}, None),
        ("a.avi", {"options": GROUPS}, False),
        ("h264.avi", {"codec": "libx264", "options": X264}, False),
        ("a.ts", {"options": X264}, False),
        ("a.flv", {"options": X264}, False),
        ("a.wmv", {"codec": "wmv2"}, False),
        ("a.mpg", {"codec": "mpeg2video", "options": GROUPS}, False),
        ("a.h264", {"options": X264}, False),
        ("a.gif", {}, False),
    ],
)
def test_frame_i_is_the_ith_shown_however_it_is_reached(tmp_path, decoded, name, settings, seeks):
    path = write_video(tmp_path / name, numbered_frames(60), **settings)
    everything = read_frames(path)
    assert frame_numbers(everything) == list(range(60))
    for indices in ([59, 0, 31, 31, 19, 20], [9, 10, 11], [48], []):
        np.testing.assert_array_equal(read_frames(str(path), indices), everything[indices])
    assert clips(path, [0, 0.5, 1]) == [[0, 1, 2, 3], [28, 29, 30, 31], [56, 57, 58, 59]]
    decoded.clear()
    read_frames(path, [43])
    assert seeks is None or (len(decoded) < 16 if seeks else len(decoded) == 44)


@pytest.mark.parametrize("name", ["a.mp4", "a.avi"])
@pytest.mark.parametrize(("index", "cause"), [(5, "it has 5 frames"), (-1, "frames count from 0")])
def test_an_index_out_of_range_is_named(tmp_path, name, index, cause):
    path = write_video(tmp_path / name, numbered_frames(5))
    with pytest.raises(VideoError, match=f"^{re.escape(str(path))}: frame {index} is out of range: {cause}"):
        read_frames(path, [0, index])


@pytest.mark.parametrize(
    ("fps", "first", "last"),
    [(50, [0, 2, 4, 6, 8, 10], [48, 50, 52, 54, 56, 58]), (10, [0, 0, 0, 1, 1, 2], [57, 58, 58, 58, 59, 59])],
)
def test_clips_run_at_the_rate_asked_for(tmp_path, fps, first, last):
    assert clips(write_video(tmp_path / "a.mp4", numbered_frames(60), fps), [0, 1], 6) == [first, last]


@pytest.mark.parametrize("position", [-0.1, 1.5, float("nan")])
def test_a_clip_outside_the_video_is_refused(tmp_path, position):
    with pytest.raises(ActrecError, match=f"position is {position}.*between 0 and 1"):
        clips(write_video(tmp_path / "a.mp4", numbered_frames(60)), [0, position], 6)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_a_variable_rate_is_read_by_time(tmp_path, name):
    path = write_video(tmp_path / name, numbered_frames(6), times_ms=[0, 120, 140, 160, 280, 320])
    assert frame_numbers(read_frames(path)) == list(range(6))
    assert clips(path, [0], 8) == [[0, 0, 0, 1, 3, 3, 3, 4]]


def test_a_short_video_loops_and_a_folder_runs_at_25_fps(tmp_path):
    for path in (
        write_video(tmp_path / "a.mp4", numbered_frames(3)),
        write_images(tmp_path, numbered_frames(3)),
    ):
        assert clips(path, [0, 1], 7) == [[0, 1, 2, 0, 1, 2, 0]] * 2
        assert read_clips(path, [(0, 24)], length=2, fps=25)[0].shape == (2, 24, 40, 3)


def test_frames_that_an_edit_list_drops_are_no_damage(tmp_path, ffmpeg):
    whole = write_video(tmp_path / "a.mp4", numbered_frames(60), options=X264)
    ffmpeg("-itsoffset", -1.8, "-i", whole, "-c", "copy", "-copyts", cut := tmp_path / "cut.mp4")
    sampled = sample_views(cut, [])
    assert (sampled.frame_count, sampled.damaged_frames) == (15, 0)
    assert frame_numbers(read_frames(cut, [0, 7, 14])) == [45, 52, 59]


def test_a_stream_that_starts_between_key_frames_is_sampled_by_what_decodes(tmp_path, ffmpeg):
    whole = write_video(tmp_path / "a.mkv", numbered_frames(26), options={"g": "10", "bf": "0"})
    ffmpeg(
        "-i", whole, "-c", "copy", "-bsf:v", "noise=drop=lt(n\\,4)", "-copyinkf", cut := tmp_path / "b.mkv"
    )
    shown = frame_numbers(read_frames(cut))
    assert shown == list(range(shown[0], 26)) and 4 < shown[0] <= 10
    assert frame_numbers(read_frames(cut, [12])) == [shown[12]]
    assert clips(cut, [1]) == [[22, 23, 24, 25]]
    view = View(size=40, crop=False, clip_length=len(shown))
    assert frame_numbers(sample_views(cut, [view]).frames[view].pixels) == shown


def test_real_files_give_ffmpegs_count_and_picture_and_the_same_pixels_by_seeking(shared, ffmpeg):
    folder = shared / "data/formats"
    rows = list(csv.DictReader((folder / "expected.tsv").read_text().splitlines(), delimiter="\t"))
    assert len(rows) == 53
    for row in rows:
        path, count = folder / row["file"], int(row["frames"])
        if not count:
            with pytest.raises(VideoError, match="audio only"):
                read_frames(path)
            continue
        indices = sorted({0, count // 3, count // 2, count - 1})
        with open_source(path) as source:
            scale = Scaler(source.display, source.display.height, source.display.width)
            in_order = [scale(frame) for index, frame in enumerate(source.frames()) if index in indices]
            assert (source.frame_count, source.damaged_frames) == (count, 0), path.name
        assert np.array_equal(read_frames(path, indices), in_order), path.name
        if source.display.hdr:  # ffmpeg maps no tones unasked.
            continue
        with av.open(path, **container._OPEN) as file:
            best = f"0:{file.streams.best('video').index}"
        png = ffmpeg("-i", path, "-map", best, "-frames:v", 1, "-pix_fmt", "rgb24", "-f", "apng", "-")
        theirs, ours = Image.open(io.BytesIO(png)), Image.fromarray(in_order[0])
        assert theirs.height == ours.height or theirs.width == ours.width, (
            path.name
        )  # ffmpeg does not stretch.
        difference = np.array(theirs.resize(ours.size), int) - np.array(ours)
        # Versions of FFmpeg place chroma samples differently, which shows at the edges of test cards.
        assert np.abs(difference).mean() < 4 and np.abs(difference.mean((0, 1))).max() < 2, path.name


def test_a_header_that_is_one_frame_over_does_not_shorten_the_last_clip(shared):
    path = shared / "data/formats/RATRACE_wave_f_nm_np1_fr_goo_37.avi"
    clip = read_clips(path, [(1, 240)], length=3, fps=30)[0]
    np.testing.assert_array_equal(clip, read_frames(path)[-3:])
