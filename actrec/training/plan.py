"""`run.json`: all that decides a run's weights and scores, and how two plans differ."""

import json
from dataclasses import dataclass, replace
from typing import Any

from actrec.features import Spec
from actrec.files import to_json
from actrec.training.recipe import Recipe

FORMAT = 2
_PARTS = "train", "val", "test"
_IN_WORDS = {"inputs_sha256": "stored features or pretrained weights"}


@dataclass(frozen=True)
class Origin:
    content_hash: str
    group: str
    label: str | None = None


@dataclass(frozen=True, kw_only=True)
class Plan[Config]:
    """`train`, `val` and `test` are keyed by video id. Format 1 has no labels, precision or checksum."""

    format: int = FORMAT
    config: Config
    recipe: Recipe
    seed: int
    split: int
    precision: str | None = None
    classes: tuple[str, ...]
    streams: tuple[Spec, ...] = ()
    inputs_sha256: str | None = None
    """Of the stored rows that are read, or of the pretrained weights that training starts from."""
    train: dict[str, Origin]
    val: dict[str, Origin]
    test: dict[str, Origin]
    folds: tuple[tuple[str, ...], ...] | None = None
    """The ids in each fold, under cross-validation."""


def differences(plan: Plan[Any], recorded: dict[str, Any]) -> list[str]:
    """What sets `plan` apart from the contents of a `run.json`, in words."""
    if recorded.get("format") == 1:
        parts: dict[str, Any] = {
            part: {name: replace(origin, label=None) for name, origin in getattr(plan, part).items()}
            for part in _PARTS
        }
        plan = replace(plan, format=1, precision=None, inputs_sha256=None, **parts)
    wanted = json.loads(to_json(plan))
    keys = [key for key in wanted | recorded if wanted.get(key) != recorded.get(key)]
    found = [_IN_WORDS.get(key, key) for key in keys if key not in _PARTS]
    if any(part in keys for part in _PARTS):
        found = [words for words in found if words != _IN_WORDS["inputs_sha256"]]  # It follows the videos.
        found += _video_differences(_videos(wanted), _videos(recorded))
    return found


def _videos(plan: dict[str, Any]) -> dict[str, dict[str, Any]]:
    return {name: origin | {"part": part} for part in _PARTS for name, origin in plan[part].items()}


def _video_differences(wanted: dict[str, dict[str, Any]], recorded: dict[str, dict[str, Any]]) -> list[str]:
    changed = {"which videos there are": wanted.keys() ^ recorded.keys()}
    shared = wanted.keys() & recorded.keys()
    for key, words in (
        ("label", "labels"),
        ("content_hash", "the videos' contents"),
        ("group", "groups"),
        ("part", "which videos train, validate and test"),
    ):
        changed[words] = {name for name in shared if wanted[name].get(key) != recorded[name].get(key)}
    return [f"{words} ({len(names)}, such as {min(names)!r})" for words, names in changed.items() if names]
