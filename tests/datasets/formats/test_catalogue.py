"""Workbooks, lists, folders of files, and `--columns`."""

import io
import shlex
import zipfile
from datetime import time, timedelta

import pytest

from actrec.datasets import Labels
from actrec.datasets.formats import containers, workbook
from actrec.errors import ActrecError
from tests.datasets import samples
from tests.datasets.calls import listing_of, rows_of

VIDEOS = {"a.mp4": 100, "b.mp4": 100}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.csv", "filename,class\na.mp4,run\nb.mp4,walk"),
        ("t.csv", "Video;Behaviour;id\na;run;1\nb;walk;2"),
        ("t.csv", "class_id,action,file_name\n0,run,a.mp4\n1,walk,b.mp4"),
        ("t.csv", "label_id,video_id,clip,class,action\n1,7,a.mp4,3,run\n2,7,b.mp4,4,walk"),
        ("t.csv", "My clips,\nAufnahme,label\na.mp4,run\nb.mp4,walk"),
        ("t.csv", ",path,label,checked,file,class\n0,a,run,1,x,y\n1,b,walk,0,x,z"),
        ("t.csv", "path,label,frame,duration\na,run,1,0\nb,walk,1,0"),
        ("t.csv", "a.mp4,run\nb.mp4,walk"),
        ("t.txt", "\ufeff# clips\r\na.mp4  run \r\n\r\nb.mp4\twalk"),
        ("t.jsonl", '{"file_name": "a.mp4", "label": "run"}\n{"file_name": "b.mp4", "label": "walk"}\n'),
        ("t.xlsx", samples.workbook({"S": [["Clips"], [], ["File", "Class"], ["a", "run"], ["b", "walk"]]})),
        (
            "t.xlsx",
            samples.workbook({"Key": [["class", "n"], ["x", 1]], "S": [["a.mp4", "run"], ["b", "walk"]]}),
        ),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "bytes",  # A workbook holds the time.
)
def test_the_same_clips_in_any_table(write, name, text):
    assert rows_of(write(name, text), VIDEOS) == ["a.mp4 run", "b.mp4 walk"]


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("start (ms),end (ms)\na,x,2000,3600", None),
        ("StartMsec,EndMsec\na,x,2000,3600", None),
        ("from_ms,duration\na,x,2000,1600", None),
        ("start,duration (ms)\na,x,0:02,1600", None),
        ("start (min),length (s)\na,x,0.03333,1.6", None),
        ("start,end\na,x,2000 ms,3.6 s", None),
        ("start,end\na,x,2.000000e+00,36E-1", None),
        ("start_frame,end_frame\na,x,50,89", None),
        ("frame_start,num_frames\na,x,50,40", None),
        ("firstFrame,lastFrame,fps\na,x,20,35,10", None),
        ("start,end,start_frame,end_frame\na,x,,,50,89", None),
        ("start,end\na,x,20,35", "unit=frames,fps=10"),
        ("von,bis\na,x,2000,3600", "start=von,end=bis,unit=ms"),
        ("start,end,Dauer\na,x,2,9,1.6", {"duration": "dauer"}),
        ('start,end\n"a#t=1.5,9",x,0.5,2.1', None),
    ],
)
def test_the_same_segment_in_any_unit(write, text, columns):
    assert rows_of(write("t.csv", f"path,label,{text}"), VIDEOS, columns) == ["a.mp4#t=2,3.6 x"]


@pytest.mark.parametrize("rows", ["a,x,0,24\na,y,25,49", "a,x,0,25\na,y,25,50"])
def test_neighbours_in_frames_do_not_overlap(write, rows):
    path = write("t.csv", f"path,label,start_frame,end_frame\n{rows}")
    assert rows_of(path, VIDEOS) == ["a.mp4#t=0,1 x", "a.mp4#t=1,2 y"]


def test_a_wrong_unit_is_refused_but_one_slip_is_only_told(write):
    path = write("t.csv", "path,label,start,end\na,x,0,50\na,y,500,900\nb,x,1000,2400\n")
    with pytest.raises(ActrecError, match=r"2 of 3 .* line 3 reaches 900 s.*unit=frames .*unit=ms"):
        rows_of(path, VIDEOS)
    write("t.csv", "path,label,start,end\na,x,0,50\na,y,50,101\nb,x,10,2400\n")
    assert listing_of(path, VIDEOS).notes[-1].endswith("end (1): 'b#t=10,2400'.")


def test_frames_of_an_unreadable_video_fail_as_segments(write):
    path = write("t.csv", "path,label,start_frame,end_frame\na,x,0,9\na,y,10,19\n")
    assert len(Labels(path, measure=lambda ids: {"a.mp4": "damaged"}).segments(VIDEOS)) == 2


def test_each_refusal_prints_the_flag_that_gets_past_it(write):
    path = write("t.csv", "Video,Clip,Behaviour,Gesture;$(x),Action\na,b,x,1,p\nb,a,x,2,q\n")
    columns, flags = None, []
    for _ in range(2):
        with pytest.raises(ActrecError) as error:
            rows_of(path, VIDEOS, columns)
        flags.append(columns := shlex.split(str(error.value).partition("--columns")[2])[0])
    assert flags == ["path=Video", "path=Video,label=Behaviour"]
    assert rows_of(path, VIDEOS, columns) == ["a.mp4 x", "b.mp4 x"]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ("lable=x", "no --columns role 'lable'"),
        ("label", "Write it like"),
        ("label=kind", "no column 'kind'. Its columns are 'path', 'label'"),
        ("unit=days", "no unit 'days'"),
        ("fps=30", "no use for --columns fps="),
        ("point=0", "from 0.001"),
    ],
)
def test_bad_columns(write, columns, message):
    with pytest.raises(ActrecError, match=message):
        rows_of(write("t.csv", "path,label\na,x\n"), VIDEOS, columns)


def test_an_empty_choice_turns_a_role_off(write):
    path = write("t.csv", "path,label,subject,start,end\na,x,dog,1,2\n")
    assert rows_of(path, VIDEOS, "group=,start=") == ["a.mp4 x"]
    with pytest.raises(ActrecError, match="as --labels"):
        Labels(None, columns="group=")


def test_reserved_labels_have_one_spelling_and_are_no_clips(write):
    path = write("t.csv", "path,label,start,end\na,(Unlabeled),0,1\na,x,1,2\na,y,1,2\nb,(BACKGROUND),,\n")
    assert [row.split()[1] for row in rows_of(path, VIDEOS)] == ["(unlabelled)", "x", "y", "(background)"]
    assert Labels(path).used(VIDEOS) == ["a.mp4#t=1,2"] == list(Labels(path).segments(VIDEOS))


def test_a_workbooks_cells_are_read_as_shown(write):
    def edit(book):
        sheet = book["S"]
        sheet["B2"].number_format, sheet["C3"].number_format = "000", "h:mm"
        sheet.merge_cells("E2:E3")
        sheet["XFD9"].number_format = "0"

    rows = [["path", "label", "start", "end", "subject"], ["a", 7, 0.1 + 0.2, timedelta(seconds=2.5), 1.0]]
    path = write("t.xlsx", samples.workbook({"S": [*rows, ["b", 2.0, time(1, 30), time(0, 1, 35)]]}, edit))
    assert rows_of(path, VIDEOS) == ["a.mp4#t=0.3,2.5 007 1", "b.mp4#t=90,95 2 1"]


def test_worksheets_named_for_parts_or_videos(write):
    parts = {"Train": [["file", "class"], ["a", "x"]], "Test": [["file", "class"], ["b", "x"]]}
    assert rows_of(write("t.xlsx", samples.workbook(parts)), VIDEOS) == ["a.mp4 x train", "b.mp4 x test"]
    each = {name: [["start", "end", "class"], [1, 2, "x"]] for name in "ab"}
    assert rows_of(write("t.xlsx", samples.workbook(each)), VIDEOS) == ["a.mp4#t=1,2 x", "b.mp4#t=1,2 x"]


def test_a_huge_or_broken_workbook_is_refused(write, monkeypatch):
    monkeypatch.setattr(containers, "MAX_LABEL_BYTES", 2**20)
    monkeypatch.setattr(workbook, "MAX_CELLS", 10_000)
    with zipfile.ZipFile(bomb := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/worksheets/sheet1.xml", " " * 2**21)
    far = samples.workbook({"S": [["path", "label"]]}, lambda book: book["S"].cell(2**20, 2**14, "x"))
    for data, message in [
        (bomb.getvalue(), "unpacked, is over the 1 MiB limit"),
        (far, "limit of 10,000 cells"),
        (far[:-30], "cannot be read as a workbook"),
        (samples.workbook({"S": [["path", "label"], ["a", "#N/A"]]}), "a spreadsheet's error"),
    ]:
        with pytest.raises(ActrecError, match=message):
            rows_of(write("t.xlsx", data), VIDEOS)


def test_lists_named_for_their_parts(write):
    write("lists/train.txt", samples.PAIRS)
    write("lists/README.txt", "These are the lists, as of May.\nAsk Bo, Al, or Cy.\n")
    folder, videos = write("lists/val_frames.txt", "c 120 7\n").parent, ["my clips/a.mp4", "b.mp4", "c"]
    videos = dict.fromkeys(videos, 1)
    assert rows_of(folder, videos) == ["my clips/a.mp4 sit up train", "b.mp4 7 train", "c 7 val"]
    assert rows_of(folder / "train.txt", videos) == ["my clips/a.mp4 sit up", "b.mp4 7"]
    assert "Passed over, as no labels: 'README.txt'." in listing_of(folder, videos).notes
    write("lists/more.txt", "d.mp4 7\n")
    with pytest.raises(ActrecError, match=r"more\.txt, line 1 has no part"):
        rows_of(folder, videos)


def test_a_file_for_each_recording(write):
    write("notes/train_station.csv", "id,start,end,label\n1,1,2,x\n")
    write("notes/~$open.xlsx", "")
    folder = write("notes/maze_test_labels.csv", "start,end,label\n3,4,y\n").parent
    videos = {"maze_test.mp4": 9, "train_station.mp4": 9, "1.mp4": 9}
    assert rows_of(folder, videos) == ["maze_test.mp4#t=3,4 y", "train_station.mp4#t=1,2 x"]
    write("notes/1.csv", "start,end,label\n")
    assert rows_of(folder, videos)[0] == "1.mp4 (background)"
    write("notes/third.csv", "start,end,lbl\n3,4,y\n")
    with pytest.raises(ActrecError, match=r"third\.csv has no usual header for the label"):
        rows_of(folder, videos)


def test_a_name_is_tried_in_its_tables_own_folder_first(write):
    videos = dict.fromkeys(["1.mp4", "test/1.mp4", "train/1.mp4"], 1)
    write("hub/test/metadata.csv", "file_name,label\n1.mp4,y\n")
    path = write("hub/train/metadata.csv", "file_name,label\n1.mp4,x\n")
    assert rows_of(path, videos) == ["train/1.mp4 x"]
    assert rows_of(path.parents[1], videos) == ["test/1.mp4 y test", "train/1.mp4 x train"]
    assert rows_of(path.parents[1], {"test/1.mp4": 1})[1] == "?train/1.mp4 x train"
    ids = write("hub/train/ids.csv", "path,label\n1.mp4,x\ntrain/1.mp4,y\n")
    assert rows_of(ids, videos) == ["1.mp4 x", "train/1.mp4 y"]


def test_an_annotators_folders_are_dropped_only_from_a_unique_name(write):
    path = write("boris/1.csv", samples.BORIS_OLD)
    assert rows_of(path.parent, {"may/a.mp4": 20})[0] == "may/a.mp4#t=2,3 graze"
    write("boris/2.csv", samples.BORIS_OLD.replace("barn", "field"))
    assert all(row.startswith("?") for row in rows_of(path.parent, {"may/a.mp4": 20}))
