"""Synthesised test videos."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from PIL import Image

_CODECS = {".avi": "mpeg4", ".webm": "libvpx-vp9", ".gif": "gif"}
_BITS = 10


def write_video(
    path, frames, fps=25, *, codec=None, pix_fmt=None, options=None, muxer=None, times_ms=None, prepare=None
):
    """Encode uint8 RGB frames (T, H, W, 3), nearly losslessly, and return the path.

    `options` go to the encoder and `muxer` to the container. `times_ms` gives each frame's timestamp.
    `prepare(container, stream)` runs before the first frame is written.
    """
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    codec = codec or _CODECS.get(path.suffix.lower(), "libx264")
    height, width = frames[0].shape[:2]
    quality = {
        "libx264": {"crf": "12", "preset": "veryfast"},
        "libx265": {"preset": "ultrafast", "x265-params": "log-level=none"},
        "libvpx-vp9": {"crf": "10", "b": "0", "deadline": "realtime"},
        "mpeg4": {"qmin": "2", "qmax": "2"},
    }
    with av.open(f"file:{path}", "w", container_options=muxer) as container:
        stream = container.add_stream(
            codec, Fraction(fps).limit_denominator(1001), quality.get(codec, {}) | (options or {})
        )
        encoder = stream.codec_context
        encoder.width, encoder.height, encoder.thread_count = width, height, 1
        odd = width % 2 or height % 2
        encoder.pix_fmt = pix_fmt or ("rgb8" if codec == "gif" else "yuv444p" if odd else "yuv420p")
        if times_ms is not None:
            encoder.time_base = Fraction(1, 1000)
        if prepare:
            prepare(container, stream)
        for index, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
            if times_ms is not None:
                frame.pts, frame.time_base = times_ms[index], Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def write_images(folder, frames, name="{}.png"):
    """Save frames as images numbered from 1, and return the folder."""
    folder.mkdir(parents=True, exist_ok=True)
    for number, pixels in enumerate(frames, 1):
        Image.fromarray(pixels).save(folder / name.format(number))
    return folder


def numbered_frames(count, height=48, width=80):
    """Frames that each show their own index, as black and white bars that `frame_numbers` reads."""
    bits = np.arange(count)[:, None] >> (np.arange(width) * _BITS // width) & 1
    return np.broadcast_to((bits * 255).astype(np.uint8)[:, None, :, None], (count, height, width, 3)).copy()


def frame_numbers(pixels):
    """The indices shown by `numbered_frames` (..., H, W, 3) at any size, as nested lists."""
    columns = ((np.arange(_BITS) + 0.5) * pixels.shape[-2] / _BITS).astype(int)
    return ((pixels[..., columns, :].mean(axis=(-3, -1)) > 127) @ (1 << np.arange(_BITS))).tolist()
