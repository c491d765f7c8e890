"""Odd timestamps, joined pieces, fields and missing rates: each frame keeps its true time."""

from array import array
from pathlib import Path

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from actrec.errors import VideoError
from actrec.video import Video, View, duration_s, fields, read_clips, read_frames, sample_views
from actrec.video.clock import Stamps, mended_edges_us
from actrec.video.opening import open_source
from tests.synth import frame_numbers, numbered_frames, write_images, write_video

# Two seconds at 25 frames a second, two at 5, and two at 25.
UNEVEN_MS = [*range(0, 2000, 40), *range(2000, 4000, 200), *range(4000, 6000, 40)]


def segment(path, times, source_fps=None):
    return frame_numbers(read_frames(f"{path}#t={times}", source_fps=source_fps))


def rules(path, source_fps=None):
    return sample_views(Video(Path(path), source_fps), []).rules


def starts_s(path):
    with open_source(path) as source:
        return np.array(source.edges_us[:-1]) / 1e6


def joined(path, parts):
    path.write_bytes(b"".join(part.read_bytes() for part in parts))
    return path


@pytest.mark.parametrize("b_frames", ["0", "2"])
def test_a_repeated_timestamp_moves_no_segment(tmp_path, ffmpeg, b_frames):
    clean = write_video(
        tmp_path / "a.mkv", numbered_frames(110), times_ms=UNEVEN_MS, options={"bf": b_frames}
    )
    repeat = r"setts=pts=if(eq(N\,10)\,PREV_INPTS\,PTS):dts=DTS-200"
    ffmpeg("-i", clean, "-c", "copy", "-bsf:v", repeat, path := tmp_path / "b.mkv")
    assert segment(path, "2,4") == segment(clean, "2,4") == list(range(50, 60))
    assert duration_s(path) == pytest.approx(duration_s(clean), abs=0.05)
    assert [rules(name) for name in (clean, f"{clean}#t=2,4", path, f"{path}#t=2,4")] == [1, 1, 1, 2]


def test_a_segment_that_was_right_in_spite_of_a_repeat_keeps_its_rules(tmp_path, ffmpeg):
    clean = write_video(tmp_path / "a.mkv", numbered_frames(50), options={"bf": "0"})
    repeat = r"setts=ts=if(eq(N\,10)\,PREV_INPTS\,PTS)"
    ffmpeg("-i", clean, "-c", "copy", "-bsf:v", repeat, path := tmp_path / "b.mkv")
    assert (segment(path, "1,2"), rules(f"{path}#t=1,2")) == (list(range(25, 50)), 1)


@settings(derandomize=True, deadline=None)
@given(
    index=st.integers(1, 100),
    run=st.integers(1, 3),
    error_ms=st.sampled_from([np.nan, -1e7, -3000, 3000, 20_000, 1e7]),
    joinable=st.booleans(),
)
def test_odd_timestamps_say_nothing_against_the_others(index, run, error_ms, joinable):
    times = np.array(UNEVEN_MS, float)
    times[index : index + run] += error_ms
    stamps = Stamps(0.001, array("d", times), array("d", times), array("d", [40] * len(times)))
    edges = np.array(mended_edges_us(stamps, None, fps=25, delay=0, joinable=joinable)) / 1000
    odd = range(index, index + run)
    assert np.delete(edges, odd).tolist() == np.delete([*UNEVEN_MS, 6000], odd).tolist()
    assert (np.diff(edges) > 0).all()


def test_a_stray_time_of_showing_is_found_among_reordered_frames():
    pts = np.array(UNEVEN_MS, float).reshape(-1, 2)[:, ::-1].flatten()
    pts[20] += 1e6
    stamps = Stamps(0.001, array("d", pts), array("d", UNEVEN_MS), array("d", [40] * len(pts)))
    edges = np.array(mended_edges_us(stamps, None, fps=25, delay=1, joinable=False)) / 1000
    assert edges[23:].tolist() == [*UNEVEN_MS[23:], 6000]


@pytest.mark.parametrize(
    ("second_start_s", "sound_s"), [(0, 0), (1.5, 0), (5, 0), (100, 0), (90_000, 0), (100, 2), (100, 2.6)]
)
def test_joined_pieces_have_the_times_that_ffmpeg_gives(tmp_path, ffmpeg, second_start_s, sound_s):
    frames, parts = numbered_frames(70), [tmp_path / "1.ts", tmp_path / "2.ts"]
    sound = ("-f", "lavfi", "-i", f"sine=d={sound_s}") if sound_s else ()
    for part, pixels, fps, start in zip(
        parts, np.split(frames, [50]), (25, 10), (0, second_start_s), strict=True
    ):
        plain = write_video(tmp_path / "plain.mp4", pixels, fps, options={"bf": "0"})
        ffmpeg("-i", plain, *sound, "-c:v", "copy", "-output_ts_offset", start, part)
    path = joined(tmp_path / "joined.ts", parts)
    ffmpeg("-i", path, "-fps_mode", "passthrough", "-enc_time_base:v", "1:1000", out := tmp_path / "out.mp4")
    np.testing.assert_allclose(starts_s(path), starts_s(out), atol=0.1)
    start = starts_s(path)[50]
    assert segment(path, f"{start + 1:.3f},{start + 1.5:.3f}") == list(range(60, 65))
    assert rules(path) == 1


def test_a_restart_that_the_sound_meets_first_leaves_no_gap(tmp_path, ffmpeg):
    plain = write_video(tmp_path / "plain.mp4", numbered_frames(50))
    ffmpeg("-i", plain, "-f", "lavfi", "-i", "sine=d=2", "-c:v", "copy", part := tmp_path / "1.ts")
    assert duration_s(joined(tmp_path / "a.ts", [part] * 3)) == pytest.approx(6, abs=0.01)


def test_the_long_steps_of_a_time_lapse_are_no_leaps(tmp_path):
    path = write_video(tmp_path / "a.ts", numbered_frames(10), times_ms=range(0, 150_000, 15_000))
    assert segment(path, "30,60") == [2, 3]


def test_a_pause_in_a_format_that_is_not_joined_is_kept(tmp_path):
    path = write_video(
        tmp_path / "a.mkv", numbered_frames(20), times_ms=[*range(0, 400, 40), *range(60_000, 60_400, 40)]
    )
    assert (segment(path, "60"), rules(f"{path}#t=60")) == (list(range(10, 20)), 1)


def test_an_avi_with_dropped_frames_and_no_times_of_showing_goes_by_those_of_decoding(tmp_path, ffmpeg):
    plain = write_video(tmp_path / "a.mp4", numbered_frames(110), times_ms=UNEVEN_MS)
    ffmpeg("-i", plain, "-fps_mode", "vfr", "-r", 25, "-c:v", "libx264", "-bf", 0, path := tmp_path / "a.avi")
    assert segment(path, "2,4") == list(range(50, 60))


def test_bare_streams_of_two_rates_can_be_joined(tmp_path):
    frames = numbered_frames(70)
    parts = write_video(tmp_path / "1.h264", frames[:50]), write_video(tmp_path / "2.h264", frames[50:], 10)
    assert duration_s(joined(tmp_path / "a.h264", parts)) == pytest.approx(4, abs=0.2)


def test_two_fields_are_one_frame(case, ffmpeg):
    videos = case("field-coded.py")
    ffmpeg("-i", videos / "fields.mp4", "-c", "copy", videos / "fields.mkv")
    for path in [*videos.iterdir(), videos.parent / "fields.h264"]:
        sampled, everything = sample_views(path, []), read_frames(path)
        assert (sampled.frame_count, sampled.seconds, sampled.damaged_frames, sampled.rules) == (200, 8, 0, 1)
        np.testing.assert_array_equal(read_frames(f"{path}#t=2,4"), everything[50:100])
        np.testing.assert_array_equal(read_frames(path, [133, 199]), everything[[133, 199]])
        np.testing.assert_array_equal(read_clips(path, [(1, 32)], length=16, fps=25)[0], everything[-16:])
        assert rules(f"{path}#t=2,4") == 2


@pytest.mark.parametrize(("name", "pix_fmt"), [("a.mp4", "yuv420p"), ("a.ts", "yuv444p")])
@pytest.mark.parametrize("interlaced", [0, 1])
def test_interlaced_frames_that_are_coded_whole_are_not_paired(tmp_path, name, pix_fmt, interlaced):
    matrix = ",".join(map(str, range(10, 26)))
    options = {"x264-params": f"interlaced={interlaced}:cqm4iy={matrix}"}
    path = write_video(tmp_path / name, numbered_frames(50, 64), pix_fmt=pix_fmt, options=options)
    with av.open(path) as file:
        layout = fields.FieldPairs(file.streams.video[0].codec_context.extradata)._layout
    assert layout == ((0, 4) if interlaced else None)
    assert (segment(path, "1,2"), rules(f"{path}#t=1,2")) == (list(range(25, 50)), 1)


@settings(derandomize=True, deadline=None)
@given(st.sampled_from([b"\1\0\0\0\xff\xe1\0\0\x67", b"\0\0\1\x67"]), st.binary(), st.binary(min_size=1))
def test_damaged_headers_make_no_second_field_of_a_first_packet(start, header, data):
    packet = av.Packet(b"\0\0\1\x65" + data)
    packet.is_keyframe = True
    assert not fields.FieldPairs(start + header).is_second(packet)


def test_hidden_vp8_frames_take_no_time(tmp_path, ffmpeg):
    noise = np.random.default_rng(0).integers(0, 60, (100, 48, 80, 3), np.uint8)
    plain = write_video(tmp_path / "a.mp4", numbered_frames(100) // 4 * 3 + noise)
    encode = (
        "-i",
        plain,
        "-c:v",
        "libvpx",
        "-auto-alt-ref",
        1,
        "-lag-in-frames",
        16,
        "-passlogfile",
        tmp_path / "log",
    )
    for number in 1, 2:
        ffmpeg(*encode, "-b:v", "500k", "-pass", number, "-y", path := tmp_path / "a.webm")
    with av.open(path) as file:
        assert sum(packet.size > 0 for packet in file.demux()) > 100
    assert segment(path, "3,4") == list(range(75, 100))
    assert sample_views(path, []).seconds == 4


@pytest.mark.parametrize("name", ["frames", "a.mjpeg", "a.h265"])
def test_a_source_with_no_rate_has_times_only_by_the_rate_given(tmp_path, name):
    frames, path = numbered_frames(90), tmp_path / name
    if name == "frames":
        write_images(path, frames)
    elif name == "a.mjpeg":
        write_video(path, frames, codec="mjpeg", pix_fmt="yuvj420p")
    else:
        write_video(
            path, frames, codec="libx265", options={"x265-params": "log-level=none:vui-timing-info=0"}
        )
    whole = sample_views(path, [])
    assert (whole.frame_count, whole.states_rate, whole.rules) == (90, False, 1)
    assert frame_numbers(read_clips(path, [(0, 48)], length=3, fps=25)[0]) == [0, 1, 2]
    timed = View(size=40, crop=False, clip_length=3, fps=30)
    for in_seconds in (
        lambda: segment(path, "0,1"),
        lambda: duration_s(path),
        lambda: sample_views(path, [timed]),
    ):
        with pytest.raises(VideoError, match="--source-fps"):
            in_seconds()
    assert segment(path, "1,1.5", 60) == list(range(60, 90))
    assert duration_s(Video(path, 60)) == 1.5
    assert frame_numbers(read_clips(Video(path, 50), [(0, 48)], length=3, fps=25)[0]) == [0, 2, 4]
    assert [rules(path, 60), rules(f"{path}#t=1,1.5", 60), rules(f"{path}#t=1,1.5", 25)] == [1, 2, 1]


def test_bare_h264_goes_by_its_own_rate_if_it_has_one(case):
    videos = case("raw-h264-rate.sh")
    assert (
        duration_s(Video(videos / "stated.h264", 60)) == duration_s(Video(videos / "unstated.h264", 30)) == 6
    )
    with pytest.raises(VideoError, match="--source-fps"):
        duration_s(videos / "unstated.h264")


@pytest.mark.parametrize("fps", [10, 24, 30, 60])
def test_a_view_with_a_rate_covers_the_same_time_in_any_video(tmp_path, fps):
    view = View(size=40, crop=False, clip_length=16, fps=12.5)
    frames = sample_views(write_video(tmp_path / "a.mp4", numbered_frames(4 * fps), fps), [view]).frames[view]
    seconds = np.array(frame_numbers(frames.pixels[frames.index])) / fps
    ticks = np.rint(np.linspace(0, 50 - 16, 16))[:, None] + np.arange(16)
    assert abs(ticks / 12.5 - seconds - 0.5 / fps).max() <= 0.5 / fps + 1e-9


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.flv", "a.nut", "a.ts"])
def test_a_single_frame_has_a_length(tmp_path, name):
    assert sample_views(write_video(tmp_path / name, numbered_frames(1)), []).seconds > 0
