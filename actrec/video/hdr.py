"""Tone mapping: from HDR (PQ or HLG, ITU-R BT.2100) to the SDR that the backbones were trained on."""

from dataclasses import dataclass
from functools import cache
from typing import Self

import av
import numpy as np
from av.video.reformatter import ColorPrimaries, ColorTrc

_WHITE_NITS = 203  # diffuse white in HDR, by ITU-R BT.2408
_KNEE = 0.6  # Light up to this share of white is kept as it is. All above is squeezed into the rest.
_HLG_PEAK_NITS, _HLG_GAMMA = 1000, 1.2
_SDR_GAMMA = 2.4
_BT2020_LUMA = np.array([0.2627, 0.6780, 0.0593], np.float32)
# The chromaticities of red, green and blue. All have D65 as their white.
_BT2020 = (0.708, 0.292), (0.170, 0.797), (0.131, 0.046)
_GAMUTS: dict[int, tuple[tuple[float, float], ...]] = {
    ColorPrimaries.BT709: ((0.64, 0.33), (0.30, 0.60), (0.15, 0.06)),
    ColorPrimaries.SMPTE432: ((0.680, 0.320), (0.265, 0.690), (0.150, 0.060)),
}
_D65 = 0.3127, 0.3290


@dataclass(frozen=True)
class Hdr:
    """One fixed curve, so that a frame's picture depends on no other frame."""

    transfer: int
    primaries: int

    @classmethod
    def of(cls, frame: av.VideoFrame) -> Self | None:
        if frame.color_trc in (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67):
            return cls(frame.color_trc, frame.color_primaries)
        return None

    def to_sdr(self, signal: np.ndarray) -> np.ndarray:
        """From uint16 RGB (H, W, 3) to uint8 BT.709."""
        if self.transfer == ColorTrc.SMPTE2084:
            nits = _pq_nits()[signal]
        else:
            scene = _hlg_scene_light()[signal]
            nits = scene * (_HLG_PEAK_NITS * (scene @ _BT2020_LUMA) ** (_HLG_GAMMA - 1))[..., None]
        light = np.maximum(nits @ (_to_bt709(self.primaries).T / _WHITE_NITS), 0)
        # One gain for the three channels keeps the hue.
        peak = np.maximum(np.maximum(light[..., 0], light[..., 1]), np.maximum(light[..., 2], _KNEE))
        excess = (peak - _KNEE) / (1 - _KNEE)
        light *= ((_KNEE + (1 - _KNEE) * excess / (1 + excess)) / peak)[..., None]
        return np.rint(255 * light ** (1 / _SDR_GAMMA)).astype(np.uint8)


@cache
def _pq_nits() -> np.ndarray:
    """For every 16-bit signal: the EOTF of BT.2100's Table 4."""
    root = np.linspace(0, 1, 2**16) ** (32 / 2523)
    ratio = np.maximum(root - 107 / 128, 0) / (2413 / 128 - 2392 / 128 * root)
    return (10_000 * ratio ** (8192 / 1305)).astype(np.float32)


@cache
def _hlg_scene_light() -> np.ndarray:
    """For every 16-bit signal: the inverse OETF of BT.2100's Table 5, from 0 to 1."""
    signal, a = np.linspace(0, 1, 2**16), 0.17883277
    b, c = 1 - 4 * a, 0.5 - a * np.log(4 * a)
    return np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - c) / a) + b) / 12).astype(np.float32)


@cache
def _to_bt709(primaries: int) -> np.ndarray:
    source, target = _GAMUTS.get(primaries, _BT2020), _GAMUTS[ColorPrimaries.BT709]
    return np.linalg.solve(_to_xyz(target), _to_xyz(source)).astype(np.float32)


def _to_xyz(gamut: tuple[tuple[float, float], ...]) -> np.ndarray:
    xyz = np.array([(x / y, 1, (1 - x - y) / y) for x, y in (*gamut, _D65)]).T
    return xyz[:, :3] * np.linalg.solve(xyz[:, :3], xyz[:, 3])
