"""What the summary says of the parts that actrec cut."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from actrec.datasets.groups import Example, in_trained_places
from actrec.datasets.listing import Entry
from actrec.datasets.names import source_of
from actrec.segments import span_of


def how_cut(parts: list[str], examples: Iterable[Example], found: Mapping[str, Entry]) -> Iterator[str]:
    def unit(example: Example) -> str:
        if found[example.id].group:
            return "the labels' groups"
        if source_of(example.id):
            return "the source videos that the file names give"
        if example.look is not None:
            return "sets of clips that look alike, as the labels give no groups"
        return "recordings" if span_of(example.id) else "single videos, as they have no groups or thumbnails"

    if parts:
        units = sorted(set(map(unit, examples)))
        yield f"actrec cut the {' and the '.join(parts)} by {'; and by '.join(units)}."


def too_few_places(part: str, cuts: Sequence[tuple[Sequence[Example], Sequence[Example]]]) -> tuple[str, ...]:
    alike, held = sum(in_trained_places(*cut) for cut in cuts), sum(len(own) for _, own in cuts)
    note = (
        f"There are too few places to keep them apart: {alike} of the {held} {part} videos look just like "
        "a training video of their class, so their score says little about new places."
    )
    return (note,) if alike > held / 2 else ()
