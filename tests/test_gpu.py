"""CUDA against the CPU, with no network and no shared data. `python -m benchmarks.gpu` runs them."""

import os
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

import actrec
from actrec.extract.backbones.catalogue import BACKBONES
from actrec.runtime.hardware import choose_hardware
from actrec.training.gradients import Gradients
from actrec.training.samples import ClipSamples
from actrec.training.stored import StoredVideos
from actrec.video import Frames
from benchmarks.checkpoints import write_default_checkpoints, write_paper_checkpoints
from benchmarks.inputs import write_videos
from tests.synth import write_video
from tests.tiny import (
    OneStream,
    colour_frames,
    colour_videos,
    cosine,
    interrupt_after,
    ramp_store,
    rows_of,
    shrink,
)

DEVICE = "cuda" if torch.cuda.is_available() else os.environ.get("ACTREC_CHECKED_DEVICE")
pytestmark = pytest.mark.skipif(not DEVICE, reason="needs a CUDA device")
on_cuda = pytest.mark.skipif(DEVICE != "cuda", reason="too slow on a CPU")


def gradients(model, hardware, batches, *, capturable):
    model.capturable = capturable
    compute, found = Gradients(model.to(hardware.device), hardware, ClipSamples(None, 0.1).loss), []
    for inputs, labels in batches:
        compute(tuple(map(hardware.send, inputs)), hardware.send(labels), len(labels))
        found.append(torch.cat([p.grad.flatten().cpu() for p in model.parameters() if p.requires_grad]))
        model.zero_grad()
    return found


def test_replayed_graphs_give_the_cpus_gradients_at_each_batch_size(tmp_path):
    data = actrec.FeatureDataset(ramp_store(tmp_path / "store"), "train")
    model, cpu = actrec.seq_model(data, hidden=16).eval(), choose_hardware("cpu", "fp32")
    videos = StoredVideos(data.streams, data.examples, data.classes, cpu)
    rows = np.array_split(np.random.default_rng(0).permutation(len(data)), 5)
    batches = [
        (x, torch.from_numpy(videos.labels[r])) for x, r in zip(videos.batches(rows), rows, strict=True)
    ]
    expected = gradients(model, cpu, batches, capturable=False)
    found = gradients(model, choose_hardware(DEVICE, "fp32"), batches, capturable=True)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-3)


RACNN = {"shortcut": False, "hidden": 16, "epochs": 8, "lr": 0.01, "batch_size": 7}


@pytest.mark.parametrize(
    "options",
    [
        RACNN,
        RACNN | {"precision": "fp32"},
        pytest.param(RACNN | {"precision": "fp16"}, marks=on_cuda),
        {"folds": 2},
        {"model": "probe"},
    ],
    ids=str,
)
def test_a_sequence_model_learns_and_predicts_as_on_the_cpu(tmp_path, options):
    store = ramp_store(tmp_path / "store", by_order=options != {"model": "probe"})
    assert actrec.train_seq(store, tmp_path / "run", device=DEVICE, **options).test.top1 == 1
    found, expected = (
        [p.scores["up"] for p in actrec.load(tmp_path / "run", device=device).predict_all([store])]
        for device in (DEVICE, "cpu")
    )
    np.testing.assert_allclose(found, expected, atol=0.05)


def test_a_resumed_run_goes_on_as_an_unbroken_one(tmp_path, monkeypatch):
    store, options = ramp_store(tmp_path / "store"), RACNN | {"device": DEVICE, "precision": "fp32"}
    unbroken = actrec.train_seq(store, tmp_path / "unbroken", **options)
    steps = interrupt_after(monkeypatch, 7)
    with pytest.raises(KeyboardInterrupt):
        actrec.train_seq(store, tmp_path / "run", **options)
    resumed = actrec.train_seq(store, tmp_path / "run", **options)
    assert steps[7] > steps[6]
    found, expected = ([epoch.loss for epoch in run.training.epochs] for run in (resumed, unbroken))
    np.testing.assert_allclose(found, expected, rtol=0.01)


def test_addnet_learns_and_predicts_as_on_the_cpu(tmp_path):
    videos = colour_videos(tmp_path / "videos", 8)
    metrics = actrec.train_addnet(videos, tmp_path / "run", growth=12, size=32, epochs=12, device=DEVICE)
    assert max(epoch.top1 for epoch in metrics.training.epochs) > 0.9
    found, expected = (
        actrec.load(tmp_path / "run", device=device).predict(videos / "red/0.mp4").scores
        for device in (DEVICE, "cpu")
    )
    assert found == pytest.approx(expected, abs=0.1)


def test_a_timeline_model_learns(tmp_path, tiny):
    """Recordings turn from red to green, each at a time of its own."""
    rows = ["path,label,start,end,group"]
    for number in range(8):
        frames = np.concatenate([colour_frames(0, number, 50 + 25 * number), colour_frames(1, number, 100)])
        write_video(tmp_path / "videos" / f"{number}.mp4", frames)
        rows.append(f"{number}.mp4,green,{2 + number},{6 + number},{number}")
    (labels := tmp_path / "labels.csv").write_text("\n".join(rows))
    backbones = {name: tiny[name] for name in ("appearance", "appearance_weights")} | {"motion": "none"}
    actrec.extract_features(
        tmp_path / "videos", tmp_path / "store", timeline=True, device=DEVICE, **backbones
    )
    actrec.train_timeline(tmp_path / "store", tmp_path / "run", labels=labels, device=DEVICE)
    (span,) = actrec.load(tmp_path / "run", device=DEVICE).timeline(tmp_path / "videos" / "3.mp4").spans
    assert (span.label, span.start, span.end) == (
        "green",
        pytest.approx(5, abs=0.6),
        pytest.approx(9, abs=0.6),
    )


def test_addnets_gradients_are_the_cpus():
    torch.manual_seed(0)
    model = actrec.clip_model(3, growth=12, size=64, recipe="paper")
    batches = [((torch.randint(256, (4, 1, 16, 64, 64, 3), dtype=torch.uint8),), torch.arange(4) % 3)]
    (expected,) = gradients(model, choose_hardware("cpu", "fp32"), batches, capturable=False)
    (found,) = gradients(model, choose_hardware(DEVICE, "fp32"), batches, capturable=False)
    assert cosine(found, expected) > 0.98


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    folder = tmp_path_factory.mktemp("weights")
    return write_default_checkpoints(folder), write_paper_checkpoints(folder)


@pytest.mark.parametrize("preset", ["fast", "balanced", pytest.param("accurate", marks=on_cuda), "paper"])
def test_a_presets_features_are_the_cpus(preset, weights, tmp_path, monkeypatch):
    if DEVICE != "cuda":
        shrink(monkeypatch, "resnet152", "resnext101")
    appearance, motion = weights[preset == "paper"]
    options = {"appearance_weights": appearance, "motion_weights": None if preset == "fast" else motion}
    write_videos(videos := tmp_path / "videos", "2")
    actrec.extract_features(videos, tmp_path / "found", preset=preset, device=DEVICE, **options)
    actrec.extract_features(
        videos, tmp_path / "exact", preset=preset, device="cpu", precision="fp32", **options
    )
    found, exact = rows_of(tmp_path / "found"), rows_of(tmp_path / "exact")
    assert found.keys() == exact.keys() != set()
    assert min(cosine(found[key], exact[key]) for key in exact) > 0.995


@contextmanager
def too_little_memory(work, module, monkeypatch):
    """Yield what `work` gives, and then leave it too little. On a CPU, `module` refuses so large a batch."""
    if DEVICE != "cuda":
        sizes, forward = [], module.forward
        with module.register_forward_pre_hook(lambda _, given: sizes.append(len(given[0]))):
            result = work()

        def refusing(x):
            if len(x) >= max(sizes):
                raise torch.OutOfMemoryError
            return forward(x)

        monkeypatch.setattr(module, "forward", refusing)
        yield result
        return
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    result = work()
    needed = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
    torch.cuda.empty_cache()
    allowed = torch.cuda.memory_reserved() + needed / 2
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
    try:
        yield result
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def test_extraction_goes_on_when_memory_runs_out(weights, monkeypatch, caplog):
    count = 64 if DEVICE == "cuda" else 4
    backbone = replace(BACKBONES["xclip-8f"], cpu_steps=8 * count)
    pixels = np.random.default_rng(0).integers(0, 256, (count, 8, 224, 224, 3), np.uint8)
    videos = [Frames(pixels=own, index=np.arange(8)[:, None]) for own in pixels]
    (encoder := OneStream(backbone, weights[0][0], choose_hardware(DEVICE))).load()
    with too_little_memory(lambda: encoder(videos), encoder.network, monkeypatch) as expected:
        assert min(map(cosine, encoder(videos), expected, strict=True)) > 0.999
    assert "Out of memory" in caplog.text


def test_training_goes_on_when_memory_runs_out(monkeypatch, caplog):
    torch.manual_seed(0)
    count, hardware = 64 if DEVICE == "cuda" else 4, choose_hardware(DEVICE, "fp32")
    model = actrec.clip_model(3, growth=12, size=64, recipe="paper").eval()
    batch = (torch.randint(256, (count, 1, 16, 64, 64, 3), dtype=torch.uint8),), torch.arange(count) % 3
    work = partial(gradients, model, hardware, [batch], capturable=False)
    with too_little_memory(work, model, monkeypatch) as (expected,):
        assert cosine(*work(), expected) > 0.999
    assert "Out of memory" in caplog.text
