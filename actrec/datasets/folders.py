"""Labels taken from the folders that the videos lie in."""

import unicodedata
from collections.abc import Collection

from actrec.datasets.listing import SIDE_SPELLINGS, Entry, Listing, first_few
from actrec.errors import ActrecError


def read_folders(ids: Collection[str]) -> Listing:
    """The class is the top folder, apart from folders that hold everything and a train/val/test level."""
    folders = {id_: unicodedata.normalize("NFC", id_).split("/")[:-1] for id_ in sorted(ids)}
    while _wrapped(folders.values()):
        folders = {id_: parts[1:] for id_, parts in folders.items()}
    level = _side_level(folders.values())
    entries, strays = [], []
    for id_, parts in folders.items():
        if level is None and parts:
            entries.append(Entry(id_, parts[0]))
        elif level is not None and len(parts) > 1 and _is_side(parts[level]):
            entries.append(Entry(id_, parts[1 - level], SIDE_SPELLINGS[parts[level].lower()]))
        else:
            strays.append(id_)
    if strays:
        layout = {None: "CLASS/", 0: "train|val|test/CLASS/", 1: "CLASS/train|val|test/"}[level]
        raise ActrecError(
            f"{len(strays)} of {len(ids)} videos have no class, as they are not in a folder {layout}: "
            f"{first_few(strays)}. Move them into one or away, or give the classes with --labels."
        )
    return Listing(entries)


def _is_side(folder: str) -> bool:
    return folder.lower() in SIDE_SPELLINGS


def _wrapped(paths: Collection[list[str]]) -> bool:
    """Whether one folder holds every video, and its name is neither a side nor the only class."""
    tops = {parts[0] if parts else "" for parts in paths}
    return len(tops) == 1 and not _is_side(*tops) and any(len(parts) > 1 for parts in paths)


def _side_level(paths: Collection[list[str]]) -> int | None:
    """The depth of the train/val/test folders. One such name that holds only videos is a class."""
    tops = [parts for parts in paths if parts and _is_side(parts[0])]
    if len({parts[0] for parts in tops}) > 1 or any(len(parts) > 1 for parts in tops):
        return 0
    return 1 if any(len(parts) > 1 and _is_side(parts[1]) for parts in paths) else None
