"""What the store knows of a video: its facts, how it was read, and the upgrade from format 1."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

import actrec
from actrec import ActrecError, FeatureStore, extract_features
from actrec.extract import job, pipeline
from actrec.video import DecodePool
from tests.synth import numbered_frames, write_images, write_video
from tests.test_formats import FOLDER
from tests.tiny import call, colour_frames, colour_video, flags, rows_of


def test_a_store_knows_each_videos_length_rate_looks_and_precision(tiny, tmp_path):
    write_video(tmp_path / "videos/a.mp4", colour_frames(2, 0, count=30), fps=10)
    extract_features(tmp_path / "videos", tmp_path / "store", precision="fp32", **tiny)
    facts = FeatureStore(tmp_path / "store").facts("a.mp4")
    assert (facts.seconds, facts.frame_rate, facts.thumbnails.shape) == (3, 10, (16, 32, 32, 3))
    assert facts.thumbnails.mean((0, 1, 2)) == pytest.approx([60, 60, 180], abs=8)
    assert [s.precisions for s in actrec.inspect_store(tmp_path / "store").streams] == [{"float32": 1}] * 2


def test_format_1_gains_facts_and_only_a_video_that_is_read_differently_is_extracted(
    tiny, tmp_path, monkeypatch
):
    released = shutil.copytree(FOLDER / "1", tmp_path / "released")
    store, before, decode = released / "store", rows_of(released / "store"), DecodePool.map
    options = tiny | {f"{s.spec.kind}_weights": s.weights for s in FeatureStore(store).latest}

    def with_one_mended(pool, function, jobs, *order, **named):
        jobs = list(jobs)
        for (video, *_), sampled in zip(jobs, decode(pool, function, jobs, *order, **named), strict=True):
            yield replace(sampled, rules=2) if video.path.match("red/1.mp4") else sampled

    monkeypatch.setattr(pipeline.DecodePool, "map", with_one_mended)
    assert actrec.inspect_store(store).without_thumbnails == 9
    result = extract_features(released / "videos", store, **options)
    assert (result.extracted, result.up_to_date) == (1, 8)
    summary = actrec.inspect_store(store, verify=True)
    assert (summary.without_thumbnails, summary.damage, summary.streams[0].hidden_rows) == (0, [], 1)
    assert all((row == before[key]).all() for key, row in rows_of(store).items() if key[0] != "red/1.mp4")
    monkeypatch.delattr(DecodePool, "_run")
    assert extract_features(released / "videos", store, **options).up_to_date == 9


def test_segments_of_frames_need_a_rate_and_another_rate_gives_other_rows(tiny, tmp_path):
    write_images(tmp_path / "videos/take", numbered_frames(60))
    (labels := tmp_path / "labels.csv").write_text("path,label,start,end\ntake,a,0.5,1\n")
    words = "extract", tmp_path / "videos", "--out", tmp_path / "store", "--labels", labels, *flags(tiny)
    assert "--source-fps" in call(*words, status=1).stderr
    rows = []
    for rate, extracted in (60, 1), (60, 0), (30, 1), (60, 0):
        assert f"{extracted} extracted" in call(*words, "--source-fps", rate).stdout
        rows.append((store := FeatureStore(tmp_path / "store")).read("take#t=0.5,1", "cubes"))
        assert store.facts("take#t=0.5,1").frame_rate == pytest.approx(rate)
    assert (rows[0] == rows[3]).all() and (rows[0] != rows[2]).any()


def test_fps_gives_one_clip_at_any_frame_rate_in_the_store_and_in_predictions(tiny, tmp_path):
    videos, frames = tmp_path / "videos", colour_frames(0, 0, count=40)
    write_video(videos / "a/slow.mp4", frames, fps=20)
    write_video(videos / "b/fast.mp4", frames.repeat(3, 0), fps=60)
    gaps = []
    for fps in None, 20:
        extract_features(videos, tmp_path / "store", fps=fps, **tiny)
        store = FeatureStore(tmp_path / "store")
        (key,) = [stream.spec.key for stream in store.latest if stream.spec.kind == "motion"]
        gaps.append(np.abs(store.read("a/slow.mp4", key) - store.read("b/fast.mp4", key)).mean())
    assert gaps[1] < gaps[0] / 5 and len(store.streams) == 3
    actrec.train_seq(store, tmp_path / "run", model="probe", appearance="none")
    inputs = [actrec.onnx_inputs(tmp_path / "run", videos / name)["clips"] for name in store.video_ids]
    assert np.abs(np.subtract(*inputs, dtype=float)).mean() < 4


def test_rates_that_have_no_use_or_no_sense_are_refused(tiny, tmp_path):
    videos = colour_video(tmp_path / "videos/a.mp4", 0, 0).parent
    for options, cause in [
        ({"fps": 25, "motion": "none", "motion_weights": None}, "--fps is for backbones that take clips"),
        ({"fps": 0}, "--fps is 0"),
        ({"source_fps": float("nan")}, "--source-fps is nan"),
    ]:
        with pytest.raises(ActrecError, match=cause):
            extract_features(videos, tmp_path / "store", **tiny | options)
    assert not (tmp_path / "store").exists()


def test_files_that_are_passed_over_are_counted(tiny, tmp_path):
    videos = colour_video(tmp_path / "videos/a.mp4", 0, 0).parent
    for name in "a.srt", "b.srt", ".DS_Store":
        (videos / name).touch()
    assert "no videos: 2 .srt." in call("extract", videos, "--out", tmp_path / "store", *flags(tiny)).stdout


def test_a_rate_runs_the_networks_again_only_where_it_decides_frames(tiny, tmp_path):
    videos, store = tmp_path / "videos", tmp_path / "store"
    for name in "ab":
        write_images(videos / name / "take", colour_frames(0, ord(name)))
    extract_features(videos, store, **tiny)
    assert extract_features(videos, store, source_fps=50, **tiny).extracted == 0
    assert FeatureStore(store).facts("a/take").seconds == pytest.approx(0.4)
    assert [extract_features(videos, store, fps=25, **tiny).extracted for _ in range(2)] == [2, 0]
    actrec.train_seq(store, tmp_path / "run", model="probe")
    assert actrec.load(tmp_path / "run").video(videos / "a/take").source_fps == 50
    assert extract_features(videos, store, fps=25, source_fps=25, **tiny).extracted == 2


def test_interrupting_a_second_extraction_keeps_what_the_first_one_read(tiny, tmp_path, monkeypatch):
    videos, store = write_images(tmp_path / "videos/take", colour_frames(0, 0)).parent, tmp_path / "store"
    options, announce = tiny | {"fps": 25, "source_fps": 50}, job._announce

    def let_the_first_finish(*_):
        monkeypatch.setattr(job, "_announce", announce)
        extract_features(videos, store, **options)
        raise KeyboardInterrupt

    monkeypatch.setattr(job, "_announce", let_the_first_finish)
    with pytest.raises(KeyboardInterrupt):
        extract_features(videos, store, **options)
    assert FeatureStore(store).video_ids == ["take"]
