import argparse
import json

import numpy as np
import pytest
import timm
import torch
import torchvision
from safetensors.torch import save_file
from transformers import Dinov2Model, VJEPA2Config, VJEPA2ForVideoClassification, XCLIPModel

import actrec
from actrec import ActrecError
from actrec.extract.backbones import vjepa2
from actrec.extract.backbones.catalogue import BACKBONES, find_backbone
from actrec.extract.cpu.calibration import calibrate
from actrec.extract.encoder import Encoder
from actrec.runtime.hardware import choose_hardware
from actrec.video import Frames, sample_views
from benchmarks.checkpoints import generated_state, resnext_shapes, shapes_of
from tests.synth import write_video
from tests.tiny import OneStream, colour_video, cosine

FP32 = choose_hardware("cpu", "fp32")


@pytest.fixture(scope="module")
def frames():
    coarse = np.random.default_rng(0).integers(0, 256, (16, 14, 14, 3), np.uint8)
    return Frames(pixels=coarse.repeat(16, 1).repeat(16, 2), index=np.arange(16)[:, None])


def imagenet_input(frames):
    mean, std = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])
    return ((torch.from_numpy(frames.pixels) / 255 - mean) / std).permute(0, 3, 1, 2)


def assert_within(found, expected, share):
    expected = np.asarray(expected)
    np.testing.assert_allclose(
        found.astype(np.float32), expected, rtol=0, atol=share * np.abs(expected).max()
    )


@pytest.mark.parametrize("name", ["resnet50", "resnet101", "resnet152"])
def test_cubes_match_a_hook_on_timms_network(name, frames, tmp_path):
    network = timm.create_model(name, pretrained=name == "resnet50").eval()
    if name != "resnet50":
        state = generated_state(shapes_of(network))
        network.load_state_dict({k: v / 4 if "bn3.w" in k else v for k, v in state.items()}, strict=False)
    save_file(network.state_dict(), tmp_path / "weights")
    seen = []
    network.layer4[2].conv3.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    with torch.no_grad():
        network(imagenet_input(frames)[::5])
    encoder = OneStream(BACKBONES[name], None if name == "resnet50" else tmp_path / "weights", FP32)
    assert encoder.spec.shape == (16, 7, 7, 512)
    if name == "resnet50":
        cubes = encoder([frames])[0, ::5]
        assert cubes.dtype == np.float16
    else:  # The same code, but deeper.
        cubes = encoder.plain_network()(encoder.inputs(torch.from_numpy(frames.pixels[::5]))).numpy()
    assert_within(cubes, seen[0].permute(0, 2, 3, 1), 1e-3)


def test_xclip_interleaves_the_even_and_odd_frames_of_each_video(frames):
    tower = XCLIPModel.from_pretrained("microsoft/xclip-base-patch32").vision_model
    backwards = Frames(pixels=frames.pixels[::-1], index=frames.index)
    _, found = OneStream(BACKBONES["xclip"], None, FP32)([backwards, frames])
    for parity in 0, 1:
        with torch.no_grad():
            expected = tower(pixel_values=imagenet_input(frames)[parity::2]).pooler_output
        assert_within(found[parity::2], expected, 1e-3)


def test_xclips_one_pass_gives_its_vectors_and_patch_tokens(frames):
    tower = XCLIPModel.from_pretrained("microsoft/xclip-base-patch32").vision_model
    videos = [Frames(pixels=frames.pixels[at : at + 8], index=frames.index[:8]) for at in (0, 8)]
    vectors, cubes = Encoder([BACKBONES["xclip-8f"], BACKBONES["xclip-cube"]], None, FP32)(videos).values()
    with torch.no_grad():
        expected = tower(pixel_values=imagenet_input(videos[1]), output_hidden_states=True)
    assert_within(vectors[1], expected.pooler_output, 1e-3)
    assert_within(cubes[1], expected.hidden_states[6][:, 1:].unflatten(1, (7, 7)), 1e-3)


def test_vjepa2_matches_transformers_and_tells_a_video_from_its_reversal(frames):
    backbone = BACKBONES["vjepa2-128"]
    pan = np.stack([frames.pixels[0, :128, 6 * t : 6 * t + 128] for t in range(8)])
    videos = [Frames(pixels=pixels, index=frames.index[:8]) for pixels in (pan[::-1], pan)]
    (backwards, found), cubes = Encoder([backbone, BACKBONES["vjepa2-128-cube"]], None, FP32)(videos).values()
    network = VJEPA2ForVideoClassification.from_pretrained(backbone.source, crop_size=128)
    seen = []
    network.vjepa2.encoder.layer[14].register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    with torch.no_grad():
        tokens = network.vjepa2(imagenet_input(videos[1])[None], skip_predictor=True).last_hidden_state
        assert_within(found, network.pooler(tokens)[0], 1e-3)
    assert_within(cubes[1], seen[0].view(4, 8, 8, -1), 1e-3)
    assert cosine(found, backwards) < 0.9


def test_vjepa2s_full_size_matches_a_shallow_copy_of_transformers_network(monkeypatch):
    monkeypatch.setattr(vjepa2, "_DEPTH", 1)
    monkeypatch.setattr(vjepa2, "_CUBE_DEPTH", 1)
    monkeypatch.setattr(vjepa2, "_POOLER_DEPTH", 0)
    config = VJEPA2Config(
        frames_per_clip=16, num_hidden_layers=1, num_pooler_layers=0, pred_num_hidden_layers=0
    )
    network = VJEPA2ForVideoClassification(config).eval()
    network.load_state_dict(state := generated_state(shapes_of(network)))
    seen = []
    network.vjepa2.encoder.layernorm.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    clip = torch.randn(16, 3, 256, 256, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        expected = network.pooler(network.vjepa2(clip[None], skip_predictor=True).last_hidden_state)
        vector, cube = BACKBONES["vjepa2-256"].build(state)(clip)
    assert_within(vector.numpy(), expected, 1e-5)
    cells = torch.nn.functional.avg_pool2d(seen[0].view(8, 16, 16, -1).movedim(-1, 1), 2)
    assert_within(cube.numpy(), cells.movedim(1, -1), 1e-4)
    with torch.no_grad():
        shown = torch.randn_like(clip).tile(2, 1, 1, 1)
        found = calibrate(BACKBONES["vjepa2-256"].build(state), choose_hardware("cpu"), shown, 16)(clip)
    assert min(cosine(found[0], vector), cosine(found[1], cube)) > 0.998


def pooled(maps):
    return torch.nn.functional.adaptive_avg_pool2d(maps, 7).permute(0, 2, 3, 1)


def test_dinov2_matches_transformers(frames):
    with torch.no_grad():
        tokens = Dinov2Model.from_pretrained("facebook/dinov2-small")(
            imagenet_input(frames)[:2]
        ).last_hidden_state
    (found,) = OneStream(BACKBONES["dinov2-small"], None, FP32)([frames])
    assert_within(found[:2], pooled(tokens[:, 1:].mT.unflatten(2, (16, 16))), 1e-3)


@pytest.mark.parametrize(
    "name",
    [
        "vgg16",
        "timm:resnetv2_18",
        "timm:vit_tiny_patch16_224",
        "timm:swin_tiny_patch4_window7_224",
        "timm:test_convnext",
    ],
)
def test_any_kind_of_timm_model_gives_its_last_map(name, tmp_path):
    network, backbone = (
        timm.create_model(name.removeprefix("timm:")).eval(),
        find_backbone(name, "appearance"),
    )
    save_file(network.state_dict(), tmp_path / "weights")
    config = network.pretrained_cfg
    pixels = np.random.default_rng(0).integers(0, 256, (1, *config["input_size"][1:], 3), np.uint8)
    x = (
        (torch.from_numpy(pixels) / 255 - torch.tensor(config["mean"])) / torch.tensor(config["std"])
    ).movedim(-1, 1)
    encoder = OneStream(backbone, tmp_path / "weights", FP32)
    with torch.no_grad():
        maps = (
            network.forward_intermediates(x, indices=1, norm=True)[1][0]
            if "vit" in name
            else network.forward_features(x)
        )
        found = encoder.plain_network()(encoder.inputs(torch.from_numpy(pixels))).numpy()
    assert (backbone.view.size, found.shape[1:]) == (pixels.shape[1], backbone.step_shape)
    assert_within(found, pooled(maps.movedim(-1, 1) if "swin" in name else maps), 1e-3)


@pytest.mark.parametrize("name", ["pit_ti_224", "coat_lite_tiny", "crossvit_tiny_240"])
def test_a_timm_model_without_a_map_is_refused(name):
    with pytest.raises(ActrecError, match="does not end in a feature map"):
        find_backbone(f"timm:{name}", "appearance").build(timm.create_model(name).state_dict())


@pytest.mark.parametrize("name", ["timm:resnet18", "timm:test_vit", "googlenet", "r2plus1d_18", "resnext101"])
def test_a_training_checkpoint_loads_with_a_classifier_of_any_size(name, tmp_path):
    build = {
        "googlenet": lambda: torchvision.models.GoogLeNet(5, init_weights=False),
        "r2plus1d_18": lambda: torchvision.models.video.r2plus1d_18(num_classes=5),
    }.get(name, lambda: timm.create_model(name.removeprefix("timm:"), num_classes=5))
    with torch.device("meta"):
        five = {"fc.weight": [5, 2048], "fc.bias": [5]}
        shapes = resnext_shapes() | five if name == "resnext101" else shapes_of(build())
    state = {key: torch.tensor(0.5).expand(shape) for key, shape in shapes.items()}
    backbone = BACKBONES.get(name) or find_backbone(name, "appearance")

    def load(state):
        torch.save({"model": state, "args": argparse.Namespace(model=name)}, tmp_path / "best.pth.tar")
        return OneStream(backbone, tmp_path / "best.pth.tar", FP32).plain_network()

    assert all(weight.min() == weight.max() for weight in load(state).parameters())
    with pytest.raises(ActrecError, match="another architecture"):
        load(dict(list(state.items())[1:]))


def test_googlenet_matches_torchvision(frames, tmp_path):
    published = torchvision.models.GoogLeNet_Weights.IMAGENET1K_V1
    network = torchvision.models.GoogLeNet(transform_input=True, init_weights=False).eval()
    network.load_state_dict(generated_state(shapes_of(network)), strict=False)
    torch.save(network.state_dict(), tmp_path / "weights")
    seen = []
    network.inception5b.register_forward_hook(lambda _, __, output: seen.append(output))
    with torch.no_grad():
        network(imagenet_input(frames)[:2])
    (found,) = OneStream(BACKBONES["googlenet"], tmp_path / "weights", FP32)([frames])
    assert_within(found[:2], pooled(seen[0]), 1e-3)
    assert BACKBONES["googlenet"].source == published.url


def test_r2plus1d_matches_torchvision(tmp_path):
    backbone, published = (
        BACKBONES["r2plus1d_18"],
        torchvision.models.video.R2Plus1D_18_Weights.KINETICS400_V1,
    )
    network = torchvision.models.video.r2plus1d_18().eval()
    network.load_state_dict(generated_state(shapes_of(network)), strict=False)
    torch.save(network.state_dict(), tmp_path / "weights")
    coarse = np.random.default_rng(0).integers(0, 256, (16, 8, 9, 3), np.uint8)
    video = write_video(tmp_path / "a.mkv", coarse.repeat(16, 1).repeat(19, 2), codec="ffv1", pix_fmt="bgr0")
    clip = published.transforms()(torch.from_numpy(actrec.read_frames(video)).movedim(-1, 1))[None]
    encoder, network.fc = OneStream(backbone, tmp_path / "weights", FP32), torch.nn.Identity()
    ours = encoder.inputs(
        torch.from_numpy(sample_views(video, [backbone.view]).frames[backbone.view].pixels[None])
    )
    assert cosine(ours, clip) > 0.93  # The crops lie a pixel apart.
    with torch.no_grad():
        assert_within(encoder.plain_network()(clip).numpy(), network(clip), 1e-4)
    assert backbone.source == published.url


@pytest.mark.parametrize("name", ["timm:nonesuch", "timm:resnet18.nonesuch", "timm:hf-hub:a/b", "timm:"])
def test_an_unknown_timm_name_is_refused(name):
    with pytest.raises(ActrecError, match="timm has no model"):
        find_backbone(name, "appearance")


def test_resnext_matches_the_reference(shared, tmp_path):
    reference = json.loads((shared / "reference/resnext101.json").read_text())
    assert resnext_shapes() == reference["shapes"]
    save_file(generated_state(reference["shapes"]), tmp_path / "weights")
    encoder = OneStream(BACKBONES["resnext101"], tmp_path / "weights", FP32)
    clip = np.random.RandomState(0).randint(0, 256, (16, 112, 112, 3)).astype(np.uint8)
    centred = torch.from_numpy(clip) - torch.tensor(BACKBONES["resnext101"].mean)
    assert_within(
        encoder.plain_network()(centred.permute(3, 0, 1, 2)[None]).numpy()[0], reference["pooled"], 1e-4
    )
    (stored,) = encoder([Frames(pixels=clip, index=np.tile(np.arange(16), (16, 1)))])
    assert_within(stored[9], reference["pooled"], 1e-3)


def test_the_paper_preset_runs_end_to_end(paper, small_frames, tmp_path):
    videos = [
        colour_video(tmp_path / f"videos/{name}/0.mp4", c, 0) for c, name in enumerate(["red", "green"])
    ]
    options = {"preset": "paper", "appearance_weights": paper[0], "motion_weights": paper[1]}
    assert actrec.extract_features(tmp_path / "videos", tmp_path / "store", **options).extracted == 2
    store = actrec.FeatureStore(tmp_path / "store")
    assert [store.read("red/0.mp4", name).shape for name in store.streams] == [(16, 2, 2, 512), (16, 2048)]
    actrec.train_seq(tmp_path / "store", tmp_path / "run", hidden=16, epochs=20)
    assert [found.label for found in actrec.load(tmp_path / "run").predict_all(videos)] == ["red", "green"]
