"""Deep grey, HDR and a container's crop."""

import struct
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from actrec.video import Video, View, read_clips, read_frames, sample_views
from tests.synth import write_images, write_video

VIEW = View(size=48, crop=False, clip_length=1)
BOX, WALL = np.s_[..., 24, 24, 0], np.s_[..., 6, 40, 0]


def depth(wall, box, dtype=np.uint16):
    """A box that comes nearer, before a wall with a hole and a hot pixel."""
    frames = np.full((10, 48, 48), wall, float)
    frames[:, 16:32, 16:32] = np.linspace((wall + box) / 2, box, 10)[:, None, None]
    frames[:, 40:], frames[:, 0, 0] = 0, 60_000
    return frames.astype(dtype)


@pytest.mark.parametrize("name", ["png", "tif", "float.tif", "mkv"])
def test_deep_grey_shows_its_contrast_by_one_mapping_however_it_is_read(tmp_path, ffmpeg, name):
    frames = depth(3, 2.8, np.float32) if "float" in name else depth(3000, 2800)
    path = write_images(tmp_path / "a", frames, "{}." + name.replace("mkv", "png"))
    if name == "mkv":
        ffmpeg("-i", path / "%d.png", "-c:v", "ffv1", path := tmp_path / "a.mkv")
    everything = read_frames(path)
    assert everything[WALL].tolist() == [234] * 10
    np.testing.assert_allclose(everything[BOX], np.linspace(128, 21, 10), atol=1.5)
    np.testing.assert_array_equal(read_frames(path, [2]), everything[[2]])
    np.testing.assert_array_equal(read_frames(f"{path}#t=0,0.12", source_fps=25), everything[:3])
    np.testing.assert_array_equal(read_clips(path, [(0, 48)], length=2, fps=25)[0], everything[:2])
    sampled = sample_views(path, [VIEW])
    np.testing.assert_array_equal(sampled.frames[VIEW].pixels, everything)
    assert sampled.rules == sample_views(Video(Path(f"{path}#t=0,0.12"), 25), []).rules == 2


def test_deep_grey_that_uses_its_range_is_left_alone(tmp_path):
    frames = depth(55_000, 5_000)
    path = write_images(tmp_path, frames)
    np.testing.assert_allclose(read_frames(path)[BOX], frames[:, 24, 24] / 257, atol=1)
    assert sample_views(path, []).rules == 1


def test_a_frame_that_was_replaced_changes_the_mapping(tmp_path):
    assert read_frames(write_images(tmp_path, depth(3000, 2800)))[WALL][0] == 234
    assert read_frames(write_images(tmp_path, depth(9000, 8800)))[WALL][0] == 234


def test_a_broken_deep_frame_fails_no_other_segment(tmp_path):
    (write_images(tmp_path, depth(3000, 2800)) / "8.png").write_bytes(b"")
    assert read_frames(f"{tmp_path}#t=0,0.12", source_fps=25)[WALL].tolist() == [234] * 3


@pytest.mark.parametrize("transfer", ["smpte2084", "arib-std-b67"])
@pytest.mark.parametrize("primaries", ["bt2020", "smpte432"])
def test_hdr_looks_like_its_sdr_twin(tmp_path, ffmpeg, transfer, primaries):
    if b" zscale " not in ffmpeg("-filters"):
        pytest.skip("needs an ffmpeg with zscale")
    colours = np.random.default_rng(0).integers(20, 220, (4, 4, 3), np.uint8)
    picture = np.asarray(Image.fromarray(colours).resize((96, 96), Image.Resampling.BILINEAR))
    image = write_images(tmp_path / "sdr", [picture]) / "1.png"
    target = f"t={transfer}:p={primaries}:m=bt2020nc:r=tv:npl=203"
    convert = f"format=gbrp,zscale=tin=bt709:pin=bt709:{target},format=yuv444p10le"
    for name, tag in ("hdr.mkv", transfer), ("untagged.mkv", "bt709"):
        tags = "-color_trc", tag, "-color_primaries", primaries, "-colorspace", "bt2020nc"
        ffmpeg("-i", image, "-vf", convert, *tags, "-c:v", "ffv1", tmp_path / name)
    views = [VIEW, View(size=96, crop=False, clip_length=1)]
    hdr, sdr, untagged = (sample_views(tmp_path / name, views) for name in ("hdr.mkv", "sdr", "untagged.mkv"))
    for view in views:
        expected = sdr.frames[view].pixels.astype(int)
        assert abs(hdr.frames[view].pixels - expected).mean() < 6
        assert abs(untagged.frames[view].pixels - expected).mean() > 12
    assert (hdr.rules, untagged.rules) == (2, 1)


def test_highlights_keep_their_order(tmp_path, ffmpeg):
    ramp = np.broadcast_to(np.linspace(0, 255, 16).astype(np.uint8)[:, None], (16, 16, 3))
    plain = write_video(tmp_path / "a.mkv", [ramp], codec="ffv1", pix_fmt="yuv444p10le")
    ffmpeg("-i", plain, "-c", "copy", "-color_trc", "smpte2084", path := tmp_path / "b.mkv")
    shown = read_frames(path)[0, 0, :, 1].astype(int)
    assert (shown[0], shown[-1]) == (0, 255)
    assert (np.diff(shown[:13]) > 0).all()


def with_clean_aperture(path, width, height, right_of_centre, below_centre):
    """Put a `clap` box into an MP4 whose index comes last."""
    data = bytearray(path.read_bytes())
    box = struct.pack(">I4s8i", 40, b"clap", width, 1, height, 1, right_of_centre, 1, below_centre, 1)
    for parent in b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", b"avc1":
        at = data.rindex(parent) - 4
        data[at : at + 4] = (int.from_bytes(data[at : at + 4]) + len(box)).to_bytes(4)
    at = data.rindex(b"avcC") - 4
    (cropped := path.with_stem("cropped")).write_bytes(data[:at] + box + data[at:])
    return cropped


@pytest.mark.parametrize("turns", [0, 1])
@pytest.mark.parametrize("decoder", ["pyav", "decord"])
def test_a_containers_crop_is_applied_before_turning(tmp_path, turns, decoder):
    frames = np.random.default_rng(0).integers(0, 256, (12, 64, 96, 1), np.uint8).repeat(3, axis=-1)
    plain = write_video(tmp_path / "a.mp4", frames, options={"g": "4"})
    expected = np.rot90(read_frames(plain)[:, 4:52, 34:82], turns, axes=(1, 2))
    write_video(
        plain, frames, options={"g": "4"}, prepare=lambda _, stream: stream.set_display_rotation(90 * turns)
    )
    path = with_clean_aperture(plain, 48, 48, 10, -4)
    np.testing.assert_array_equal(read_frames(path), expected)
    np.testing.assert_array_equal(read_frames(path, [9]), expected[[9]])
    sampled = sample_views(path, [VIEW], decoder)
    np.testing.assert_array_equal(sampled.frames[VIEW].pixels, expected)
    assert (sampled.rules, sample_views(plain, []).rules) == (2, 1)
