"""Starting ADD-Net from an ImageNet DenseNet."""

from pathlib import Path

import torch
from torch import nn

from actrec.densenet3d.network import ClipClassifier
from actrec.pretrained.downloads import fetch
from actrec.pretrained.weights import read_state

IMAGENET_DENSENET = "timm/densenet121.ra_in1k"


def imagenet_weights() -> Path:
    return fetch(IMAGENET_DENSENET, cure="train from scratch with --init none").path


def inflate(network: ClipClassifier, weights: Path) -> None:
    """Make each 2D kernel the middle slice of its 3D one, so that a still clip gives the 2D features."""
    flat, state = read_state(weights), network.features.state_dict()
    for name, value in state.items():
        if not name.startswith("attention"):
            source = flat[f"features.{name}"]
            if source.ndim == 4:
                state[name] = torch.zeros_like(value)
                state[name][:, :, value.shape[2] // 2] = source
            else:
                state[name] = source
    network.features.load_state_dict(state)
    for parameter in network.head.parameters():
        nn.init.zeros_(parameter)
