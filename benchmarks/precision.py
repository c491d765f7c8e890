"""How close the default precision keeps each video's features to fp32, on real weights.

python -m benchmarks.precision VIDEOS [BACKBONE...]
"""

import sys
from pathlib import Path

import numpy as np
import torch

from actrec.extract.backbones.catalogue import BACKBONES, find_backbone, preset_backbones
from actrec.extract.encoder import Encoder
from actrec.runtime.hardware import choose_hardware
from actrec.video import Frames, sample_views, scan_folder

_VIDEOS = 20

if __name__ == "__main__":
    paths = list(scan_folder(Path(sys.argv[1])).videos.values())
    for name in sys.argv[2:] or [backbone.name for backbone in preset_backbones()]:
        backbone = BACKBONES.get(name) or find_backbone(name, "appearance")
        encoders = [Encoder([backbone], None, choose_hardware(precision=p)) for p in ("auto", "fp32")]
        cosines = []
        for path in paths[:: max(1, len(paths) // _VIDEOS)]:
            frames = sample_views(path, [backbone.view]).frames[backbone.view]
            videos = [
                frames,
                Frames(pixels=frames.pixels // 8, index=frames.index),
            ]
            fast, exact = (
                torch.from_numpy(encoder(videos)[encoder.specs[0]]).flatten(1).double()
                for encoder in encoders
            )
            cosines.append(torch.cosine_similarity(fast, exact).numpy())
        for title, values in zip(("as filmed", "at 1/8 brightness"), np.array(cosines).T, strict=True):
            spread = f"mean {values.mean():.4f}, least {values.min():.4f}"
            print(f"{name} in {encoders[0].precision}, {title}: {spread}", flush=True)
