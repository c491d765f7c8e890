"""Names of classes, groups and parts, as people type them and spreadsheets save them."""

import re
import unicodedata
from collections.abc import Iterable

from actrec.datasets.listing import Side
from actrec.errors import ActrecError

SIDE_SPELLINGS: dict[str, Side] = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validate": "val",
    "validation": "val",
    "dev": "val",
    "test": "test",
    "testing": "test",
}
_EVALUATION = ("eval", "evaluation")
_SIDE_WORDS: dict[str, Side] = {
    **SIDE_SPELLINGS,
    "trainval": "train",
    "development": "val",
    "holdout": "test",
    "heldout": "test",
    "eval": "test",
    "evaluation": "test",
}
CONTENTS = "set|subset|split|part|data|dataset|videos?|vids|clips?|frames|images?|files|samples"
_SIDE_NAME = re.compile(f"(?:{CONTENTS})?({'|'.join(_SIDE_WORDS)})(?:{CONTENTS})?")

# Words for who is filmed. Those of the second kind can also mean an annotator or a species.
SUBJECTS = "group|subject|subj|person|participant"
PERFORMERS = (
    "actor|performer|signer|speaker|patient|surgeon|player|athlete|dancer|driver|volunteer|individual"
    "|child|infant|student|user|operator|worker|animal|mouse|rat"
)

# The two joiners shape letters and emoji, so they go only at the ends of a name.
_INVISIBLE = re.compile("[\xad\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069\ufeff]")
_JOINERS = "\u200c\u200d"


def visible(text: str) -> str:
    """The text without the spaces around it and the characters that do not show."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", _INVISIBLE.sub("", text)).strip().strip(_JOINERS)
    return text.strip()


def squashed(name: str) -> str:
    """`Subject ID`, `subject_id` and `SubjectId` as one word."""
    return re.sub(r"[^\w%]|_", "", unicodedata.normalize("NFKC", name).casefold())


def words(name: str) -> list[str]:
    """The runs of letters in lower case, with camel case taken apart."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def sides_of(names: Iterable[str], *, loosely: bool = False) -> dict[str, Side]:
    """The part for each name that is one, such as `Train` or `test_set`, and loosely `ucf_test_2`."""
    found = {}
    for name in set(names):
        if match := _SIDE_NAME.fullmatch(squashed(name)):
            found[name] = match[1]
        elif loosely and len(said := [m[1] for m in map(_SIDE_NAME.fullmatch, words(name)) if m]) == 1:
            found[name] = said[0]
    sides = {name: _SIDE_WORDS[word] for name, word in found.items()}
    if any(sides[name] == "test" and word not in _EVALUATION for name, word in found.items()):
        sides |= {name: "val" for name, word in found.items() if word in _EVALUATION}
    return sides


def one_spelling(names: Iterable[str]) -> dict[str, str]:
    """For each name, the shortest of those that differ from it only in spacing, or as `1` from `1.0`."""
    firsts: dict[str, str] = {}
    spellings = {}
    for name in sorted(set(names), key=lambda name: (len(name), name)):
        plain = " ".join(re.sub(f"[{_JOINERS}]", "", name).split())
        spellings[name] = firsts.setdefault(re.sub(r"\A(-?[0-9]+)[.,]0+\Z", r"\1", plain), name)
    return spellings


def class_names(source: str, labels: Iterable[str]) -> tuple[dict[str, str], list[str]]:
    """The class of each label, and a note on those that were joined.

    `A` and `a` may be two classes or one, so labels that differ in such a way are refused.
    """
    classes = one_spelling(labels)
    firsts: dict[str, str] = {}
    for name in sorted(set(classes.values())):
        plain = " ".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip(".")
        if (other := firsts.setdefault(re.sub(r"(?<=\w)[_-](?=\w)", " ", plain), name)) != name:
            raise ActrecError(
                f"{source} has the labels {other!r} and {name!r}, which look like one class spelt two ways. "
                "Spell them alike, or give the two classes distinct names."
            )
    joined = [f"{label!r} as {name!r}" for label, name in classes.items() if label != name]
    return classes, [f"Labels read as another: {', '.join(joined)}."] if joined else []
