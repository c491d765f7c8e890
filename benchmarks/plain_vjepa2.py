"""The baseline for `--preset accurate`: transformers' own V-JEPA 2 in fp32, with no decoding."""

import json

import torch
from transformers import VJEPA2Config, VJEPA2ForVideoClassification

from benchmarks.plain import DEVICE, seconds

if __name__ == "__main__":
    with DEVICE, torch.inference_mode():
        network = VJEPA2ForVideoClassification(VJEPA2Config(frames_per_clip=16, crop_size=256)).eval()
        clip = torch.randn(1, 16, 3, 256, 256)
        least = min(seconds(lambda: network(clip)) for _ in range(2 if DEVICE.type == "cpu" else 10))
    print(json.dumps({"videos_per_s": 1 / least}))
