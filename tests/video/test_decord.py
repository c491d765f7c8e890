import numpy as np
import pytest

from actrec import ActrecError, FeatureStore, VideoError, extract_features
from actrec.video import DecodePool, View, decord, sample_views
from tests.synth import frame_numbers, numbered_frames, write_video
from tests.tiny import cosine

pytest.importorskip("decord")
VIEW = View(size=40, crop=False, clip_length=2)


def test_decord_fills_the_same_stream_with_the_same_features(tmp_path, tiny):
    videos = write_video(tmp_path / "videos/a.mp4", numbered_frames(40)).parent
    for name in "pyav", "decord":
        assert extract_features(videos, tmp_path / name, decoder=name, **tiny).extracted == 1
    ours, theirs = (FeatureStore(tmp_path / name) for name in ("pyav", "decord"))
    assert [s.spec for s in ours.latest] == [s.spec for s in theirs.latest]
    assert cosine(ours.read("a.mp4", "cubes"), theirs.read("a.mp4", "cubes")) > 0.995


def test_a_wrong_frame_from_decord_is_refused(tmp_path, monkeypatch):
    import decord as library

    path = write_video(tmp_path / "a.mp4", numbered_frames(40))
    frames = sample_views(path, [VIEW], "decord").frames[VIEW]
    assert frame_numbers(frames.pixels[frames.index[-1]]) == [38, 39]
    backwards = write_video(tmp_path / "b.mp4", numbered_frames(40)[::-1])
    reader = library.VideoReader
    monkeypatch.setattr(library, "VideoReader", lambda *_, **options: reader(str(backwards), **options))
    with pytest.raises(VideoError, match="another picture for frame 0"):
        sample_views(path, [VIEW], "decord")


def test_without_decord_the_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(decord, "find_spec", lambda _: None)
    with pytest.raises(ActrecError, match=r"\[decord\]"):
        extract_features(tmp_path, tmp_path / "store", decoder="decord")


def test_real_files_give_pyavs_frames_or_a_refusal(shared):
    paths = sorted(path for path in (shared / "data/formats").iterdir() if path.stat().st_size < 600_000)
    with DecodePool(2) as pool:
        ours, theirs = (
            list(pool.map(sample_views, [(p, [VIEW], d) for p in paths])) for d in ("pyav", "decord")
        )
    read = 0
    for path, expected, found in zip(paths, ours, theirs, strict=True):
        if not isinstance(found, VideoError):
            read += 1
            assert found.frame_count == expected.frame_count, path.name
            difference = found.frames[VIEW].pixels.astype(int) - expected.frames[VIEW].pixels
            # Saturated test cards clip before resizing under decord, and after it under PyAV.
            assert np.abs(difference).mean((1, 2, 3)).max() < 8, path.name
    assert read > len(paths) / 2
