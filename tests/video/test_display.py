import struct
from fractions import Fraction

import numpy as np
import pytest
from PIL import Image, ImageOps

from actrec.video import View, read_clips, read_frames, sample_views
from tests.synth import frame_numbers, numbered_frames, write_video

CORNERS = np.array([[(200, 40, 40), (40, 200, 40)], [(40, 40, 200), (220, 220, 220)]], np.uint8)
PICTURE = CORNERS.repeat(32, axis=0).repeat(48, axis=1)


def corners(picture):
    height, width = picture.shape[:2]
    return picture[height // 4 :: height // 2, width // 4 :: width // 2].astype(int)


def every_way(path):
    """The first frame from each of the three readers."""
    view = View(size=32, crop=False, clip_length=1)
    return (
        read_frames(path)[0],
        read_clips(path, [(0, 32)], length=1, fps=25)[0][0],
        sample_views(path, [view]).frames[view].pixels[0],
    )


def distance(a, b):
    return np.abs(corners(a) - corners(b)).max()


def played(ffmpeg, path, shape):
    raw = ffmpeg("-i", path, "-frames:v", 1, "-f", "rawvideo", "-pix_fmt", "rgb24", "-")
    return np.frombuffer(raw, np.uint8).reshape(shape)


@pytest.mark.parametrize(
    "matrix", [(0, 1, -1, 0), (0, -1, 1, 0), (-1, 0, 0, -1), (-1, 0, 0, 1), (0, 1, 1, 0)], ids=str
)
def test_a_turned_or_mirrored_video_is_shown_as_ffmpeg_shows_it(tmp_path, ffmpeg, matrix):
    path = write_video(tmp_path / "a.mp4", [PICTURE])
    data = bytearray(path.read_bytes())
    a, b, c, d = (value << 16 for value in matrix)
    struct.pack_into(">5i", data, data.index(b"tkhd") + 44, a, b, 0, c, d)
    path.write_bytes(data)
    expected = played(ffmpeg, path, (96, 64, 3) if b else (64, 96, 3))
    assert distance(expected, PICTURE) > 100
    full, clip, still = every_way(path)
    assert (full.shape, clip.shape) == (expected.shape, (48, 32, 3) if b else (32, 48, 3))
    assert max(distance(picture, expected) for picture in (full, clip, still)) <= 3


def test_a_jpeg_frame_is_turned_by_its_exif_tag(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(PICTURE).save(tmp_path / "1.jpg", exif=exif)
    with Image.open(tmp_path / "1.jpg") as image:
        expected = np.asarray(ImageOps.exif_transpose(image))
    assert max(distance(picture, expected) for picture in every_way(tmp_path)) <= 3
    assert distance(expected, PICTURE) > 100


def test_wide_pixels_are_stretched_before_cropping(tmp_path):
    def widen(_, stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    picture = np.zeros((32, 32, 3), np.uint8)
    picture[:, 8:24] = 255
    wide = write_video(tmp_path / "wide.mp4", [picture], prepare=widen)
    square = write_video(tmp_path / "square.mp4", [picture])
    assert read_frames(wide).shape == (1, 32, 64, 3)
    view = View(size=16, crop=True, clip_length=1)
    means = [sample_views(path, [view]).frames[view].pixels.mean() for path in (wide, square)]
    assert means == pytest.approx([251, 127], abs=4)


@pytest.mark.parametrize(
    ("pix_fmt", "matrix", "levels"),
    [
        ("yuv420p", "smpte170m", "tv"),
        ("yuv420p", "bt709", "tv"),
        ("yuv420p", "bt709", "pc"),
        ("yuv420p10le", "bt2020nc", "tv"),
        ("yuv444p12le", "bt709", "pc"),
        ("yuva420p", "smpte170m", "tv"),
        ("yuv420p", "ycgco", "tv"),
        ("gbrp10le", "rgb", "pc"),
        ("gray", "unknown", "pc"),
    ],
)
def test_colours_are_those_of_ffmpeg(tmp_path, ffmpeg, pix_fmt, matrix, levels):
    plain = write_video(tmp_path / "plain.mkv", [PICTURE], codec="ffv1", pix_fmt=pix_fmt)
    ffmpeg(
        "-i", plain, "-c", "copy", "-colorspace", matrix, "-color_range", levels, path := tmp_path / "a.mkv"
    )
    expected = played(ffmpeg, path, PICTURE.shape)
    assert max(distance(picture, expected) for picture in every_way(path)) <= 3
    if matrix.startswith("bt"):
        assert distance(read_frames(plain)[0], expected) > 8


@pytest.mark.parametrize("tag", ["matrix_coefficients", "transfer_characteristics", "colour_primaries"])
def test_a_reserved_colour_tag_is_ignored(tmp_path, ffmpeg, tag):
    plain = write_video(tmp_path / "plain.mp4", [PICTURE])
    ffmpeg("-i", plain, "-c", "copy", "-bsf:v", f"h264_metadata={tag}=3", path := tmp_path / "a.mp4")
    assert max(distance(picture, PICTURE) for picture in every_way(path)) <= 4


def test_odd_sizes_are_kept(tmp_path):
    full, clip, _ = every_way(write_video(tmp_path / "a.mp4", [PICTURE[:61, :93]]))
    assert (full.shape, clip.shape) == ((61, 93, 3), (32, 49, 3))
    assert distance(full, PICTURE) <= 3


def test_after_a_change_of_size_frames_keep_the_first_size(tmp_path):
    small = write_video(tmp_path / "small.ts", numbered_frames(5))
    large = write_video(tmp_path / "large.ts", numbered_frames(10, 96, 120)[5:])
    (path := tmp_path / "a.ts").write_bytes(small.read_bytes() + large.read_bytes())
    frames = read_frames(path)
    assert (frames.shape, frame_numbers(frames)) == ((10, 48, 80, 3), list(range(10)))
    assert frame_numbers(read_clips(path, [(1, 24)], length=3, fps=25)[0]) == [7, 8, 9]
