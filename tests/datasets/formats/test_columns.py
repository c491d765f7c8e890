import pytest
from hypothesis import given
from hypothesis import strategies as st

from actrec.errors import ActrecError
from tests.datasets.calls import labelled_examples, make_split

VIDEOS = {f"{n:02}.mp4": str(n) for n in range(24)}
LABELS = ["run", "walk"] * 12
PEOPLE = [name for name in ("Al", "Bo", "Cy", "Di", "Ed", "Flo") for _ in range(4)]
SIDES = ["train"] * 16 + ["test"] * 8


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    path = tmp_path_factory.mktemp("columns") / "labels.csv"

    def write(columns):
        columns = {"path": list(VIDEOS), "label": LABELS} | columns
        rows = [columns, *zip(*columns.values(), strict=False)]
        path.write_text("".join(",".join(map(str, row)) + "\n" for row in rows), encoding="utf-8")
        return path

    return write


@pytest.fixture(scope="module")
def split_of(table):
    return lambda columns: make_split(VIDEOS, table(columns))


def once(cells):
    return [cell if cell != above else "" for above, cell in zip(["", *cells], cells, strict=False)]


@pytest.mark.parametrize(
    "columns",
    [
        *({name: SIDES} for name in ["subset", "Set", "partition", "phase", "Data Split", "Teilmenge", ""]),
        {"set": ["Training set"] * 16 + ["test_set"] * 8},
        {"is_train": [1] * 16 + [0] * 8},
        {"Test?": ["no"] * 16 + ["YES"] * 8},
        {"subset": once(SIDES)},
        {"subset": SIDES, "split": [side.upper() for side in SIDES]},
        {"split": SIDES, "subset": ["indoor", "outdoor"] * 12, "phase": ["test", "rest"] * 12},
        {"split": SIDES, "note": SIDES[::-1]},
    ],
    ids=str,
)
def test_the_parts_under_other_headers(split_of, columns):
    assert split_of(columns) == split_of({"split": SIDES}) != split_of({})


@pytest.mark.parametrize(
    "columns",
    [
        *({name: PEOPLE} for name in ["Subject ID", "person", "participantId", "group_id", "Actor #", "pid"]),
        {"subject": PEOPLE, "subject_no": [n // 4 for n in range(24)]},
        {"subject": PEOPLE, "user": range(24)},
        {"subject": [n // 2 for n in range(24)], "group": PEOPLE},
        {"group": [""] * 24, "subject": PEOPLE},
        {"group": [name + "\u200b" * (n % 2) for n, name in enumerate(PEOPLE)]},
        {"group": once(PEOPLE)},
        {"Subject": once(PEOPLE[:20]) + PEOPLE[20:]},
    ],
    ids=str,
)
def test_the_people_under_other_headers(split_of, columns):
    assert split_of(columns) == split_of({"group": PEOPLE}) != split_of({})


@pytest.mark.parametrize(
    "columns",
    [
        {"phase": ["cutting", "sewing"] * 12},
        {"set": [1, 2, 3] * 8},
        {"status": ["valid"] * 24},
        {"vehicle": ["train", "car"] * 12},
        {"age group": PEOPLE},
        {"persons": [1, 2] * 12},
        {"person": LABELS},
    ],
    ids=str,
)
def test_other_columns_are_ignored_and_named(table, split_of, columns):
    assert split_of(columns) == split_of({})
    assert make_split(VIDEOS, table(columns)).notes[0].endswith(f"Ignored: {min(columns)!r}.")


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"split": SIDES, "subset": SIDES[::-1]}, "'split' and 'subset', which differ"),
        ({"subject": PEOPLE, "person": [1, 2, 3] * 8}, "'subject' and 'person', which differ"),
        ({"subject": PEOPLE, "group": range(24)}, "'group' and 'subject', which differ"),
        ({"partition": [0, 1, 2] * 8}, "line 2 has the split '0'.* remove the column 'partition'"),
        ({"kind": [*SIDES[:-1], "tset"]}, "line 25 has the split 'tset'"),
    ],
)
def test_columns_that_compete_or_cannot_be_read_are_refused(table, columns, message):
    with pytest.raises(ActrecError, match=message):
        make_split(VIDEOS, table(columns))


def test_the_notes_give_each_column_its_role(table):
    labels = table({"subset": SIDES, "Subject ID": once(PEOPLE), "mood": LABELS})
    assert make_split(VIDEOS, labels).notes[:-1] == labelled_examples(VIDEOS, labels).notes
    assert make_split(VIDEOS, labels).notes == (
        "Columns used: 'path' as the path, 'label' as the label, 'subset' as the split, "
        "'Subject ID' as the group. Ignored: 'mood'.",
        "18 blank cells of 'Subject ID' were read as merged with the cell above.",
        "actrec cut the validation part by the labels' groups.",
    )


@pytest.mark.parametrize("header", ["group", "subject"])
def test_people_on_both_sides_of_a_given_split_are_counted(split_of, header):
    split = split_of({"split": ["train", "train", "test", "test"] * 2 + SIDES[8:], header: PEOPLE})
    assert (split.shared_groups_across, len(split.test)) == (2, 12)


def test_a_group_is_one_as_a_whole_number_and_as_a_decimal(split_of):
    numbers = [n // 4 for n in range(24)]
    mixed = [float(number) if n % 2 else number for n, number in enumerate(numbers)]
    assert split_of({"group": mixed}) == split_of({"group": numbers})


@given(
    st.lists(st.integers(1, 4), min_size=1, max_size=6).filter(lambda s: sum(s[:-1]) >= len(s) or s[-1] > 2)
)
def test_merged_cells_give_every_row_its_group(table, sizes):
    groups = [f"g{block}" for block, size in enumerate(sizes) for _ in range(size)]
    found = labelled_examples(VIDEOS, table({"group": once(groups)}))
    assert [example.group for example in found.examples] == groups


@pytest.mark.parametrize("groups", ["a,a,,b,b,,", ",,a,,,a,,", "a,b,c,a,,b,c,a"])
def test_blanks_among_groups_that_are_written_out_stay_unknown(table, groups):
    cells = groups.split(",")
    found = labelled_examples(VIDEOS, table({"group": cells}))
    assert [e.group for e in found.examples] == [
        cell or id_ for cell, id_ in zip(cells, VIDEOS, strict=False)
    ]
    assert found.notes[-1].startswith(f"{cells.count('')} rows have no 'group'")
