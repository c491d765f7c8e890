import pytest

from actrec.datasets import Example
from actrec.datasets.formats import containers
from actrec.errors import ActrecError
from tests.datasets.calls import labelled_examples, make_split

VIDEOS = {"x/a.mp4": "1", "x/b.mp4": "2", "y/c.mp4": "3", "y/é.mp4": "4"}
CLEAN = """path,label,split,group
x/a.mp4,007,train,1
x/b.mp4,NA,train,01
y/c.mp4,007,val,2
y/é.mp4,NA,test,
"""


@pytest.fixture
def table(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "labels.csv").write_bytes(text.encode(encoding))
        return tmp_path / "labels.csv"

    return write


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , ").replace("path", "Path").replace("label", "LABEL"),
        CLEAN.replace("/", "\\"),
        CLEAN.replace("\n", "\n,,,\n\n"),
        'The "label sheet, by path\n,,,\n' + CLEAN,
        CLEAN.replace(",007,", ', "007" ,'),
        CLEAN.replace("group", "group,notes").replace(",01", ',01,"two\nlines, ""quoted"""'),
        CLEAN.replace("train", "Training").replace("val", "VALID").replace("test", "testing"),
        CLEAN + CLEAN,
        CLEAN.replace(",", "\u200b,\ufeff"),
    ],
)
def test_a_table_as_people_save_it(table, text):
    split = make_split(VIDEOS, table(text))
    assert split.classes == ("007", "NA")
    assert split.train == (Example("x/a.mp4", "007", "1", "1"), Example("x/b.mp4", "NA", "01", "2"))
    assert split.val == (Example("y/c.mp4", "007", "2", "3"),)
    assert split.test == (Example("y/é.mp4", "NA", "y/é.mp4", "4"),)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_other_encodings_are_refused(table, encoding):
    with pytest.raises(ActrecError, match=r"not UTF-8 .* choose 'CSV UTF-8'"):
        make_split(VIDEOS, table(CLEAN, encoding))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header, such as path,label"),
        ("Datei,Klasse\nx/a.mp4,run\n", "for the label, among .* --columns label=Klasse$"),
        ("nr,Datei,Klasse,Notiz\n1,a.mp4,run,\n2,b.mp4,sit,?\n", "--columns label=Klasse$"),
        ("Aufnahme,Klasse\n1,run\n2,sit\n", "--columns path=Aufnahme,label=Klasse$"),
        ("path,label\n", "no rows"),
        ("path,label,Label\n", "more than one column named 'label'"),
        (CLEAN + "z.mp4,,train\n", "line 6 has no label"),
        (CLEAN + ",NA,train\n", "line 6 has no path"),
        (CLEAN + "z.mp4,NA\n", "line 6 has the split ''"),
        (CLEAN + "z.mp4,NA,2\n", "line 6 has the split '2'"),
        (CLEAN + "z,1.mp4,NA,train,5\n", "line 6 has 5 cells"),
        (CLEAN.replace(",01", ',"01'), "line 3 is not valid CSV"),
        (CLEAN + "z.mp4,na,train\n", "labels 'NA' and 'na'"),
        (CLEAN + "z.mp4,NA.,train\n", r"labels 'NA' and 'NA\.'"),
        (CLEAN + "z.mp4,\uff2e\uff21,train\n", "one class spelt two ways"),
        (CLEAN + 'z.mp4,"N\nA",train\n', "line 6 has a control character"),
        (CLEAN.replace("007", "a b", 1).replace("007", "a_b"), "labels 'a b' and 'a_b'"),
        (CLEAN + "z.mp4,#N/A,train\n", "line 6 has the label '#N/A', which is a spreadsheet's error"),
        (CLEAN + "z.mp4,#DIV/0!,train\n", "spreadsheet's error"),
        (CLEAN + "z.mp4,NA,train,#REF!\n", "line 6 has the group '#REF!'"),
        (CLEAN + "z.mp4,\u200b,train\n", "line 6 has no label"),
        (CLEAN + "./x/a.avi,NA,train,1\n", "'x/a.mp4' is listed twice, with the labels '007' and 'NA'"),
        (CLEAN + "y/é.mp4,NA,train\n", "listed twice, with the sides 'test' and 'train'"),
        (CLEAN.replace("NA,test", "fly,test"), "no training video: 'fly'"),
        (CLEAN.replace("NA", "007"), "at least two classes, but every video is labelled '007'"),
        ("path,label\nz.mp4,run\n", "ids look like 'x/a.mp4'.* all of them"),
    ],
)
def test_a_bad_table_is_refused_in_one_line(table, text, message):
    with pytest.raises(ActrecError, match=message) as error:
        make_split(VIDEOS, table(text))
    assert "\n" not in str(error.value)


def test_size_limit(table, monkeypatch):
    monkeypatch.setattr(containers, "MAX_LABEL_BYTES", 2**20)
    with pytest.raises(ActrecError, match="over the 1 MiB limit"):
        make_split(VIDEOS, table(CLEAN + "\n" * 2**20))


def test_missing_videos(table):
    labels = table(CLEAN + "".join(f"z{n}.mp4,NA,train\n" for n in range(5)))
    with pytest.raises(ActrecError, match=r"5 listed videos are missing: 'z0.mp4'.* 2 more.*--allow-missing"):
        make_split(VIDEOS, labels)
    split = make_split(VIDEOS, labels, allow_missing=True)
    assert (split.missing, len(split.train)) == (tuple(f"z{n}.mp4" for n in range(5)), 2)


def test_a_given_test_part_is_the_only_split(table):
    with pytest.raises(ActrecError, match="there is no split 2"):
        make_split(VIDEOS, table(CLEAN), split=2)


def test_evaluation_needs_only_the_test_videos(table):
    labels = table("path,label,split\ntrain/1.mp4,run,train\ntest/1.mp4,fly,test\n")
    found = labelled_examples({"1.mp4": "h"}, labels)
    assert (found.examples, found.is_test_part) == ((Example("1.mp4", "fly", "1.mp4", "h"),), True)


def test_evaluation_without_a_test_part_takes_every_listed_video(table):
    found = labelled_examples(VIDEOS, table("path,label,split\na,run,train\nb,run,val\n"))
    examples, given = found.examples, found.is_test_part
    assert ([example.id for example in examples], given) == (["x/a.mp4", "x/b.mp4"], False)


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["red", "red\u200b", "r\xaded\xa0", "blue"], ["red", "red", "red", "blue"]),
        (["1", "1.0", "2.00", "2"], ["1", "1", "2", "2"]),
        (["sit up", "sit\xa0up", "sit  up", "situp"], ["sit up", "sit up", "sit up", "situp"]),
        (["1.1", "1.10", "007", "7"], None),
        (["1.0", "2.0", "-1", "#1"], None),
        (["None", "null", "N/A", "\U0001f3c3\u200d\u2640"], None),
    ],
)
def test_labels_that_look_alike_are_one_class(table, labels, classes):
    rows = "".join(f"{id_},{label}\n" for id_, label in zip(VIDEOS, labels, strict=True))
    found = labelled_examples(VIDEOS, table(f"path,label\n{rows}"))
    assert [example.label for example in found.examples] == (classes or labels)


def test_joined_labels_are_told(table):
    notes = labelled_examples(VIDEOS, table("path,label\na,1\nb,1.0\n")).notes
    assert notes[-1] == "Labels read as another: '1.0' as '1'."


def test_files_that_differ_by_an_invisible_character_stay_distinct(table):
    videos = {"a.mp4": "1", "a\u200b.mp4": "2"}
    found = labelled_examples(videos, table("path,label\na.mp4,x\na\u200b.mp4,y\n"))
    assert [example.content_hash for example in found.examples] == ["1", "2"]
