import csv
from itertools import pairwise

import numpy as np
import pytest
from PIL import Image
from scipy.cluster.hierarchy import DisjointSet
from scipy.ndimage import gaussian_filter

from actrec.datasets.copies import search
from actrec.datasets.copies.fingerprints import FINGERPRINT_SHAPE, fingerprint
from actrec.datasets.copies.search import near_copies
from actrec.datasets.synthetic.scenes import render_demo
from actrec.video import sample_views
from actrec.video.inventory import THUMBNAILS
from tests.synth import write_video

MOMENTS = (np.arange(16) + 0.5) / 16


def scene(seed, size=32):
    texture = gaussian_filter(np.random.default_rng(seed).normal(size=(8, 8, 4)), (0.5, 0.5, 0))
    colours = (128 + 60 * texture[..., :1] + 15 * texture[..., 1:]).clip(0, 255).astype(np.uint8)
    return np.asarray(Image.fromarray(colours).resize((size, size), Image.Resampling.BICUBIC))


def take(seed, times=MOMENTS, *, place=None, size=32, radius=0.1):
    """A spot that wanders before a fixed camera, at `times` from 0 to 1."""
    rng = np.random.default_rng([1, seed])
    speeds, phases = rng.uniform(2, 9, (2, 2, 1)), rng.uniform(0, 7, (2, 2, 1))
    y, x = 0.5 + 0.18 * np.sin(speeds * times + phases).sum(0)[..., None, None]
    axis = (np.arange(size) + 0.5) / size
    cover = np.exp(-((axis[:, None] - y) ** 2 + (axis - x) ** 2) / radius**2)[..., None]
    return (scene(seed if place is None else place, size) * (1 - cover) + 255 * cover).astype(np.uint8)


def part(start, end):
    return start + (end - start) * MOMENTS


def noisy(frames, seed, level=1.5):
    return (frames + np.random.default_rng(seed).normal(0, level, frames.shape)).clip(0, 255).astype(np.uint8)


def still(place, seed):
    return noisy(np.stack([scene(place)] * 16), seed)


def sets_of(thumbnails, seconds=None):
    seconds = np.full(len(thumbnails), 4.0) if seconds is None else np.array(seconds, float)
    sets = DisjointSet(range(len(thumbnails)))
    for pair in near_copies(np.stack([fingerprint(one) for one in thumbnails]), seconds):
        sets.merge(*pair)
    return sorted(sorted(members) for members in sets.subsets() if len(members) > 1)


def sets_of_files(paths):
    sampled = [sample_views(path, [THUMBNAILS]) for path in paths]
    views = [one.frames[THUMBNAILS] for one in sampled]
    return sets_of([view.pixels[view.index[:, 0]] for view in views], [one.seconds for one in sampled])


def resized(frames, width, height):
    return np.stack([Image.fromarray(frame).resize((width, height)) for frame in frames])


COPIES = {
    "other codec": lambda path, frames: write_video(path.with_suffix(".avi"), frames),
    "low quality": lambda path, frames: write_video(path, frames, options={"crf": "34"}),
    "other rate": lambda path, frames: write_video(path, frames[::2], 12.5),
    "wrong rate": lambda path, frames: write_video(path, frames, 60),
    "other range": lambda path, frames: write_video(path, (16 + frames * 0.86).astype(np.uint8)),
    "other aspect": lambda path, frames: write_video(path, resized(frames, 80, 44)),
    "letterboxed": lambda path, frames: write_video(path, np.pad(frames, [(0,), (10,), (0,), (0,)])),
    "pillarboxed": lambda path, frames: write_video(path, np.pad(frames, [(0,), (0,), (12,), (0,)])),
    "start cut": lambda path, frames: write_video(path, frames[13:]),
    "both ends cut": lambda path, frames: write_video(path, resized(frames[22:54], 48, 48)),
}


@pytest.fixture(scope="module")
def takes(tmp_path_factory):
    """The frames of one take, and the files of it and of two more in the same place."""
    folder = tmp_path_factory.mktemp("takes")
    frames = [take(seed, np.linspace(0, 1, 75), place=0, size=64) for seed in range(3)]
    return frames[0], [write_video(folder / f"{number}.mp4", one) for number, one in enumerate(frames)]


@pytest.mark.parametrize("kind", COPIES)
def test_a_copy_is_found_and_other_takes_are_not(takes, tmp_path, kind):
    frames, paths = takes
    assert sets_of_files([*paths, COPIES[kind](tmp_path / "copy.mp4", frames)]) == [[0, 3]]


def test_a_fingerprint_keeps_the_layout_that_runs_have_saved():
    thumbnails = np.zeros((16, 32, 32, 3), np.uint8)
    thumbnails[1, :16] = 200
    thumbnails[2, ..., 0] = 255
    made = fingerprint(thumbnails)
    assert (made.shape, made.dtype) == (FINGERPRINT_SHAPE, np.uint8)
    assert made.nbytes <= 4096
    assert made[1].tolist() == [200] * 98 + [0] * 98 + [128] * 50
    assert made[2].tolist() == [76] * 196 + [85] * 25 + [255] * 25


@pytest.mark.parametrize("count", [0, 1])
def test_too_few_videos_have_no_copies(count):
    assert near_copies(np.zeros((count, *FINGERPRINT_SHAPE), np.uint8), np.ones(count)) == []


def test_two_trims_are_copies_without_their_original():
    assert sets_of([take(0, part(0, 0.85)), take(0, part(0.1, 1))], [3.4, 3.6]) == [[0, 1]]


def test_a_trim_of_motion_too_fast_to_interpolate_is_found():
    videos = [take(seed, 2.5 * part(0, 1), place=0) for seed in range(4)]
    assert sets_of([*videos, take(0, 2.5 * part(0.2, 1), place=0)], [10, 10, 10, 10, 8]) == [[0, 4]]


def test_successive_parts_of_a_recording_are_not_copies():
    edges = np.array([0, 0.3, 0.4, 0.7, 1, 1.5, 1.6])
    assert sets_of([take(0, part(*span)) for span in pairwise(edges)], np.diff(edges)) == []


def test_a_reversed_or_mirrored_take_is_not_a_copy():
    assert sets_of([take(0), take(0)[::-1], take(0)[:, :, ::-1], noisy(take(0), 0)]) == [[0, 3]]


def test_one_motion_in_other_places_or_colours_is_not_a_copy():
    assert sets_of([take(0), take(0, place=1), take(0) * np.uint8([1, 0, 0]), noisy(take(0), 0)]) == [[0, 3]]


def test_a_small_actor_tells_takes_apart():
    videos = [noisy(take(seed % 6, place=0, radius=0.025), seed) for seed in range(7)]
    assert sets_of(videos) == [[0, 6]]


@pytest.mark.parametrize("shared_frame", [np.zeros((32, 32, 3)), scene(0)], ids=["black", "empty scene"])
def test_takes_that_start_and_end_alike_are_not_copies(shared_frame):
    videos = np.stack([take(seed % 6, place=0, radius=0.03) for seed in range(7)])
    videos[:, :3] = videos[:, -3:] = shared_frame
    assert sets_of(videos) == [[0, 6]]


def test_the_demo_has_no_copies(tmp_path):
    render_demo(tmp_path, clips_per_class=1)
    paths = sorted(tmp_path.glob("videos/*/*"))
    assert sets_of_files([*paths, paths[2]]) == [[2, len(paths)]]


def test_blank_and_dark_videos_match_nothing():
    flat = [np.full((16, 32, 32, 3), level, np.uint8) for level in (0, 0, 3, 128, 128, 255)]
    dark = [noisy(take(seed) // 40, seed) for seed in range(6)]
    assert sets_of([*flat, *dark, *(noisy(one, 0) for one in flat)]) == []


def test_a_dim_copy_is_found():
    assert sets_of([noisy(take(seed % 3, place=0) // 6, seed) for seed in range(4)]) == [[0, 3]]


def test_a_still_video_matches_only_its_own_picture_and_length():
    videos = [still(0, 0), still(0, 1), still(0, 2), still(1, 3), take(0, radius=0.04)]
    assert sets_of(videos, [4, 4.04, 3, 4, 4]) == [[0, 1]]


def test_many_still_videos_of_one_place_are_a_scene():
    videos = [still(1, 0), still(1, 1), *(still(0, seed) for seed in range(40))]
    assert sets_of(videos) == [[0, 1]]


def test_many_copies_of_each_trim_make_one_set():
    spans = [(0, 1), (0.2, 0.9), (0.1, 0.7), (0, 0.8), (0.3, 1)] * 12
    videos = [noisy(take(0, part(*span)), seed % 30) for seed, span in enumerate(spans)]
    assert sets_of(videos, [end - start for start, end in spans]) == [list(range(60))]


@pytest.fixture(scope="module")
def crowd():
    """600 takes in three places, then trimmed copies of the first 30."""
    videos = [take(seed, place=seed % 3) for seed in range(600)]
    videos += [noisy(take(seed, part(0.1, 0.85), place=seed % 3), seed) for seed in range(30)]
    return np.stack([fingerprint(one) for one in videos]), np.repeat([4.0, 3.0], [600, 30])


def test_copies_are_found_in_a_crowd_with_few_comparisons(crowd, monkeypatch):
    compared, compare = [], search.compare
    monkeypatch.setattr(search, "compare", lambda a, *rest: compared.append(len(a)) or compare(a, *rest))
    found, planted = set(near_copies(*crowd)), {(seed, 600 + seed) for seed in range(30)}
    assert found >= planted
    assert len(found - planted) <= 5  # Of 60,000 pairs in one place, a few take one path by chance.
    assert sum(compared) < 7 * 630


def test_the_order_of_the_rows_changes_no_comparison(crowd, monkeypatch):
    def compared(order):
        seen = []
        monkeypatch.setattr(search, "compare", lambda *pair: seen.append(pair[:2]) or np.zeros(len(pair[0])))
        near_copies(*(column[order] for column in crowd))
        return np.concatenate(seen, 1)

    assert np.array_equal(compared(np.arange(200)), compared(np.random.default_rng(0).permutation(200)))


def test_one_surgeons_gestures_are_not_copies(shared):
    rows = csv.DictReader((shared / "data/knots.csv").read_text(encoding="utf-8").splitlines())
    names = [f"{row['path']}#t={row['start']},{row['end']}" for row in rows if "E003" in row["path"]]
    # The last two are the gestures of another trial that are most like this one's.
    names += ["Knot_Tying_E004_capture1.avi#t=31.1,33.933", "Knot_Tying_E004_capture1.avi#t=8.833,12.033"]
    assert sets_of_files([shared / "data/knots" / name for name in [*names, names[1]]]) == [[1, len(names)]]
