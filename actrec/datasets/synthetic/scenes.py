"""Small rendered data sets: one in which only the action tells the class, and one whose rooms mislead."""

import colorsys
import csv
import json
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageDraw

from actrec.datasets.synthetic import figure
from actrec.errors import ActrecError

REVERSED_PAIRS = (("stand_up", "sit_down"), ("raise_arms", "lower_arms"))
MIRRORED_PAIRS = (("walk_right", "walk_left"),)
SIZE = 160
FPS = 25

_MOVEMENTS = (figure.stand_up, figure.raise_arms, figure.walk_right, figure.jump, figure.kick)
_OVERSAMPLING = 2  # Pillow does not smooth edges, so frames are drawn larger and reduced
_CANVAS = SIZE * _OVERSAMPLING

# RGB frames (T, H, W, 3), and the figure's box in each (T, 4) as x0, y0, x1, y1 with exclusive ends.
type _Clip = tuple[np.ndarray, np.ndarray]


def render_demo(folder: Path, *, clips_per_class: int = 30, seed: int = 0) -> None:
    """Write `videos/<class>/*.mp4`, `labels.csv` and `boxes.json` (id to the figure's box in each frame)."""
    if clips_per_class < 1 or seed < 0:
        raise ActrecError(
            f"Cannot render {clips_per_class} clips a class with seed {seed}. "
            "Ask for at least one clip and a seed of 0 or more."
        )
    rows, boxes = [("path", "label", "group")], {}
    for kind, movement in enumerate(_MOVEMENTS):
        for number in range(clips_per_class):
            group = f"scene_{number * len(_MOVEMENTS) + kind:03}"
            clips = _render_twins(movement, np.random.default_rng([seed, kind, number]))
            for label, (frames, clip_boxes) in clips.items():
                id_ = f"{label}/{group}.mp4"
                _encode(frames, folder / "videos" / id_)
                rows.append((id_, label, group))
                boxes[id_] = clip_boxes.tolist()
    _write_labels(folder, rows)
    (folder / "boxes.json").write_text(json.dumps(boxes), encoding="utf-8")


def render_rooms(folder: Path, *, classes: int, rooms: int, clips: int, seed: int = 0) -> None:
    """Write `videos` and `labels.csv`. Each class trains in rooms of its own and is tested in the others'."""
    rows = [("path", "label", "split")]
    for kind, movement in enumerate(_MOVEMENTS[:classes]):
        places = {"train": [(kind, room) for room in range(rooms) for _ in range(clips)]}
        places["test"] = [(other, room) for other in range(classes) if other != kind for room in range(rooms)]
        for side, rooms_of_clips in places.items():
            for room in rooms_of_clips:
                rng, room_rng = (
                    np.random.default_rng([seed, len(rows)]),
                    np.random.default_rng([seed, 0, *room]),
                )
                rows.append((f"{len(rows):03}.mp4", movement.__name__, side))
                _encode(_render(movement, rng, room_rng)[0], folder / "videos" / rows[-1][0])
    _write_labels(folder, rows)


def _write_labels(folder: Path, rows: list[tuple[str, str, str]]) -> None:
    with (folder / "labels.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(rows)


def _render_twins(movement: figure.Movement, rng: np.random.Generator) -> dict[str, _Clip]:
    """One scene by its label, and the same frames reversed or mirrored where that makes another class."""
    label = movement.__name__
    frames, boxes = clip = _render(movement, rng, rng)
    if twin := dict(MIRRORED_PAIRS).get(label):
        return {label: clip, twin: _mirrored(clip)}
    if rng.random() < 0.5:
        frames, boxes = clip = _mirrored(clip)
    if twin := dict(REVERSED_PAIRS).get(label):
        return {label: clip, twin: (frames[::-1], boxes[::-1])}
    return {label: clip}


def _mirrored(clip: _Clip) -> _Clip:
    frames, boxes = clip
    x0, y0, x1, y1 = boxes.T
    return frames[:, :, ::-1], np.stack([SIZE - x1, y0, SIZE - x0, y1], axis=1)


def _render(movement: figure.Movement, rng: np.random.Generator, room: np.random.Generator) -> _Clip:
    style = figure.Style(*rng.uniform((0.42, 0.34, 0.9, 1.6, 0), (0.48, 0.4, 1.1, 2.2, 1)))
    height = rng.uniform(0.56, 0.72) * _CANVAS
    radii = np.full((11, 1), rng.uniform(0.032, 0.048) * height)
    radii[figure.HEAD] = rng.uniform(0.085, 0.11) * height
    progress = np.linspace(0, 1, rng.integers(24, 37))
    points = height * np.stack([figure.joints(movement(float(t), style), style) for t in progress])
    points += rng.uniform(2 - (points - radii).min((0, 1)), _CANVAS - 2 - (points + radii).max((0, 1)))

    dark = room.random() < 0.5
    background = _background(room, (0.08, 0.36) if dark else (0.64, 0.92))
    colour = _colour(room, (0.72, 0.92) if dark else (0.08, 0.26))
    frames = np.stack([_draw(background, pose, radii, colour) for pose in points])
    starts, ends = (points - radii).min(1) / _OVERSAMPLING, (points + radii).max(1) / _OVERSAMPLING
    return frames, np.hstack([np.floor(starts), np.ceil(ends)]).astype(int)


def _colour(rng: np.random.Generator, lightness: tuple[float, float]) -> tuple[int, ...]:
    rgb = colorsys.hls_to_rgb(rng.random(), rng.uniform(*lightness), rng.uniform(0.2, 0.7))
    return tuple(round(255 * value) for value in rgb)


def _background(rng: np.random.Generator, lightness: tuple[float, float]) -> Image.Image:
    corners = np.array([_colour(rng, lightness) for _ in range(4)], np.uint8).reshape(2, 2, 3)
    image = Image.fromarray(corners).resize((_CANVAS, _CANVAS), Image.Resampling.BILINEAR)
    draw = ImageDraw.Draw(image)
    for _ in range(rng.integers(3, 9)):
        centre, half = rng.uniform(0, _CANVAS, 2), rng.uniform(0.04, 0.16, 2) * _CANVAS
        shape = draw.ellipse if rng.random() < 0.5 else draw.rectangle
        shape([*(centre - half), *(centre + half)], fill=_colour(rng, lightness))
    return image


def _draw(
    background: Image.Image, points: np.ndarray, radii: np.ndarray, colour: tuple[int, ...]
) -> np.ndarray:
    image = background.copy()
    draw = ImageDraw.Draw(image)
    for stroke in figure.STROKES:
        draw.line(points[list(stroke)].ravel().tolist(), fill=colour, width=round(2 * radii[0, 0]))
    for box in np.hstack([points - radii, points + radii]).tolist():
        draw.ellipse(box, fill=colour)
    return np.asarray(image.reduce(_OVERSAMPLING))


def _encode(frames: np.ndarray, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    # One thread, because x264's output depends on the thread count.
    options = {"preset": "ultrafast", "crf": "20", "threads": "1"}
    with path.open("wb") as file, av.open(file, "w", format="mp4") as container:
        stream = container.add_stream("libx264", rate=FPS, options=options)
        codec = stream.codec_context
        codec.width, codec.height, codec.pix_fmt = SIZE, SIZE, "yuv420p"
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(frame), "rgb24")))
        container.mux(stream.encode())
