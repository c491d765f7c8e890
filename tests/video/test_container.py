import os

import av
import numpy as np
import pytest

from actrec.errors import VideoError
from actrec.video import read_clips, read_frames, sample_views
from actrec.video.container import DECODER_OPTIONS
from tests.synth import frame_numbers, numbered_frames, write_images, write_video

NOISE = np.random.default_rng(0).integers(0, 256, (40, 32, 32, 3), np.uint8)


def refusal(path):
    """The one line, without the path, that every reader fails with."""
    with pytest.raises(VideoError) as views:
        sample_views(path, [])
    with pytest.raises(VideoError) as clips:
        read_clips(path, [(1, 8)], length=40, fps=25)
    with pytest.raises(VideoError) as frames:
        read_frames(path)
    message = str(views.value)
    assert (str(clips.value), str(frames.value)) == (message, f"{path}: {message}")
    assert "\n" not in message and str(path) not in message
    return message


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"\n<!DOCTYPE html><html><body>Not found</body></html>", "web page"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (bytes(range(256)) * 8, "not a video"),
        (b"ffconcat version 1.0\nfile real.ts\n", "playlist or script"),
        (b"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nreal.ts\n#EXT-X-ENDLIST\n", "playlist or script"),
    ],
    ids=["empty", "html", "lfs", "junk", "concat", "hls"],
)
def test_what_is_not_a_video_is_named(tmp_path, content, cause):
    assert len(read_frames(write_video(tmp_path / "real.ts", NOISE[:3]))) == 3
    (tmp_path / "a.mp4").write_bytes(content)
    assert cause in refusal(tmp_path / "a.mp4")


def test_what_is_not_a_file_is_named(tmp_path):
    (tmp_path / "link.mp4").symlink_to("nowhere")
    os.mkfifo(tmp_path / "pipe.mp4")
    assert "broken link" in refusal(tmp_path / "link.mp4")
    assert "not a regular file" in refusal(tmp_path / "pipe.mp4")
    assert "no such file" in refusal(tmp_path / "missing.mp4")
    assert "no numbered" in refusal(tmp_path)


def test_a_broken_image_is_named(tmp_path):
    write_images(tmp_path, NOISE[:3])
    (tmp_path / "2.png").write_bytes(b"")
    assert "frame 2.png is not a readable" in refusal(tmp_path)


def test_audio_with_cover_art_is_no_video(tmp_path, ffmpeg):
    cover = write_images(tmp_path, NOISE[:1]) / "1.png"
    inputs = "-f", "lavfi", "-i", "sine=d=0.1", "-i", cover
    ffmpeg(*inputs, "-c:v", "copy", "-disposition:v", "attached_pic", path := tmp_path / "a.mp4")
    assert "audio only" in refusal(path)


def test_audio_that_outlasts_the_picture_is_no_damage(tmp_path, ffmpeg):
    video = write_video(tmp_path / "a.mp4", numbered_frames(5))
    ffmpeg("-f", "lavfi", "-i", "sine=d=2", "-i", video, "-c:v", "copy", path := tmp_path / "a.mkv")
    assert frame_numbers(read_frames(path)) == list(range(5))


@pytest.mark.parametrize(
    ("name", "first_shape", "flags"),
    [
        ("thumbnail.mp4", (1, 96, 160), ()),
        ("thumbnail.mkv", (1, 96, 160), ()),
        ("preview.mkv", (8, 24, 40), ()),
        ("chosen.mkv", (8, 96, 160), ("-disposition:0", "0", "-disposition:1", "default")),
    ],
)
def test_the_main_stream_is_read(tmp_path, ffmpeg, name, first_shape, flags):
    other = write_video(tmp_path / "other.mp4", np.zeros((*first_shape, 3), np.uint8))
    main = write_video(tmp_path / "main.mp4", numbered_frames(5))
    ffmpeg("-i", other, "-i", main, "-map", 0, "-map", 1, "-c", "copy", *flags, tmp_path / name)
    assert frame_numbers(read_frames(tmp_path / name)) == list(range(5))


def test_a_tag_need_not_be_utf8(tmp_path):
    def tag(container, stream):
        container.metadata["title"] = stream.metadata["title"] = "cafe?"

    path = write_video(tmp_path / "a.avi", numbered_frames(3), prepare=tag)
    assert b"cafe?" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"cafe?", b"caf\xe9\xff"))
    assert frame_numbers(read_frames(path)) == [0, 1, 2]


@pytest.mark.parametrize("name", ["fast.mp4", "a.mp4", "a.avi", "a.mkv", "a.webm", "a.flv"])
def test_a_file_cut_short_fails(tmp_path, name):
    path = write_video(tmp_path / name, NOISE, muxer={"movflags": "faststart"} if "fast" in name else None)
    assert sample_views(path, []).frame_count == 40
    os.truncate(path, path.stat().st_size * 2 // 3)
    assert "cut short" in refusal(path)


def break_frames(path, indices, keep):
    """Overwrite those frames' packets past their first `keep` bytes."""
    with av.open(str(path)) as container:
        packets = [bytes(packet) for packet in container.demux()]
    data = path.read_bytes()
    for index in indices:
        data = data.replace(packets[index], packets[index][:keep].ljust(len(packets[index]), b"\0"))
    path.write_bytes(data)


@pytest.mark.parametrize(("name", "keep"), [("lost.mp4", 0), ("concealed.mp4", 200)])
def test_a_few_damaged_frames_are_counted_and_many_fail(tmp_path, name, keep):
    path = write_video(tmp_path / name, NOISE, options={"g": "1"})
    intact = read_frames(path)
    break_frames(path, [10, 20], keep)
    sampled = sample_views(path, [])
    assert (sampled.frame_count, sampled.damaged_frames) == (40, 2)
    np.testing.assert_array_equal(read_frames(path)[-5:], intact[-5:])
    np.testing.assert_array_equal(read_frames(path, range(40)), read_frames(path))
    np.testing.assert_array_equal(read_frames(path, [30])[0], read_frames(path)[30])
    break_frames(path, range(21, 35), keep)
    assert "over 25% of its 40 frames are broken" in refusal(path)


def test_a_frame_over_the_pixel_limit_fails(tmp_path, monkeypatch):
    path = write_video(tmp_path / "a.mp4", NOISE[:2])
    monkeypatch.setitem(DECODER_OPTIONS, "max_pixels", "1000")
    assert "pixels a frame" in refusal(path)
