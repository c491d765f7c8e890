import pytest
from hypothesis import given
from hypothesis import strategies as st

from actrec.datasets import Labels
from actrec.errors import ActrecError
from actrec.segments import Span, fragment_of, recording_of, span_of
from tests.datasets.calls import listed_ids, make_split


def table(tmp_path, text):
    (path := tmp_path / "labels.csv").write_text(text)
    return path


@given(st.integers(0, 10**9), st.none() | st.integers(0, 10**9), st.sampled_from(["a.mp4", "#t=1/b#.avi"]))
def test_a_fragment_gives_its_span_back(start, end, name):
    id_ = name + Span(start, end).fragment
    assert (recording_of(id_), span_of(id_), span_of(name)) == (name, (start, end), None)


@pytest.mark.parametrize(
    ("text", "fragment"),
    [
        ("path,label,start,end\nday1.mp4,x,72.5,76", "#t=72.5,76"),
        ("Path;Label;Start time (s);End time (s)\nDAY1.avi;x;72,5;76,00", "#t=72.5,76"),
        ("path;label;start;end\nday1.mp4;x;2,125;7,5", "#t=2.125,7.5"),
        ("path,label,time_start,time_end\nday1,x,1:12.5,00:01:16", "#t=72.5,76"),
        ('path,label,begin,stop\nday1.mp4,x,"00:01:12,500",76 s', "#t=72.5,76"),
        ('path,label\n"day1.mp4#t=72.5,76",x', "#t=72.5,76"),
        ('path,label\n"day1.mp4#t=72.50,76.0",x', "#t=72.5,76"),
        ("path,label,start,end\nday1.mp4,x,,.5", "#t=0,0.5"),
        ("path,label,start,end\nday1.mp4,x,90:00,", "#t=5400"),
        ("path,label,start_frame,t_start,stop_timestamp\nday1.mp4,x,9,72.5,76", "#t=72.5,76"),
        *(
            (f"path,label,{header}\nday1.mp4,x,72.5,1:16", "#t=72.5,76")
            for header in [
                *("from,to", "In,Out", "From (s),Until (s)", "onset,offset", "t0,t1", "t1,t2", "start,to"),
                *(
                    "StartTime,EndTime",
                    "clip_start_sec,clip_end_sec",
                    "In Point,Out Point",
                    "time in,time out",
                ),
            ]
        ),
        ("path,label,start,end,clip_start,clip_end,out\nday1.mp4,x,72.5,76,1,2,0", "#t=72.5,76"),
        ("path,label,from,to\nday1.mp4,x,kitchen,hall", ""),
        ("path,label,out\nday1.mp4,x,1", ""),
        ("path,label,gender,weekend\nday1.mp4,x,1,2", ""),
        ("path,label,start,end\nday1.mp4,x,,", ""),
    ],
)
def test_times_as_people_write_them(tmp_path, text, fragment):
    assert listed_ids(["cam/day1.mp4"], table(tmp_path, text)) == [f"cam/day1.mp4{fragment}"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("start;end\na.mp4;x;1,250;2000", "line 2 .* ambiguous"),
        ("start;end\na.mp4;x;0,5;1,250\na.mp4;x;10.5;20", "'1,250', which is ambiguous"),
        ("start_ms;end_ms\na.mp4;x;0,5;2,125", "'2,125', which is ambiguous"),
        ("start;end\na.mp4;x;0,5;1.200", "decimal commas and the time"),
        ("start;end\na.mp4;x;1:75;200", "Write seconds"),
        ("start;end\na.mp4;x;-1;2", "Write seconds"),
        ("start;end\na.mp4;x;nan;2", "Write seconds"),
        ("start;end\na.mp4;x;12;4", "not after its start"),
        ("start_frame;end_frame\na.mp4;x;1;2", "no frame rate is known for 'a.mp4'.* --columns fps=30"),
        ("start_frame;end_frame\na.mp4;x;1.5;2", "line 2 has the frame '1.5'"),
        ("start (ms);end (ms)\na.mp4;x;1.200;2000", "line 2 .* ambiguous"),
        ("start_frame;duration (s)\na.mp4;x;1;2", "only one of .* in frames"),
        ("start_date;note\na.mp4;x;1;2", "'start_date', which may bound segments"),
        ("from;to\na.mp4;x;00:00:01:12;00:00:02:00", "Write seconds"),
        ("from;to\na.mp4;x;1m30s;2m", "Write seconds"),
        ("start;note\na.mp4;x;1;2", "needs a start with either"),
        ("start;end;from;to\na.mp4;x;1;2;3;4", "'start' and 'from', which differ"),
    ],
)
def test_times_that_could_be_misread_are_refused(tmp_path, text, cause):
    with pytest.raises(ActrecError, match=cause):
        listed_ids(["a.mp4"], table(tmp_path, f"path;label;{text}"))


def segments(tmp_path, extra, value):
    """Ten recordings of six segments. The last five recordings are copies of the first five."""
    rows = [f"{n}.mp4,{'ab'[t % 2]},{t},{t + 1},{value(n, t)}\n" for n in range(10) for t in range(6)]
    labels = table(tmp_path, f"path,label,start,end,{extra}\n" + "".join(rows))
    ids = listed_ids([f"{n}.mp4" for n in range(10)], labels)
    return {id_: f"hash{int(id_[0]) % 5}{fragment_of(id_)}" for id_ in ids}, labels


def test_a_recording_and_its_copy_stay_on_one_side_whatever_the_groups(tmp_path):
    parts = make_split(*segments(tmp_path, "group", lambda n, t: f"{n}-{t}"))
    sides = [{int(e.id[0]) % 5 for e in part} for part in (parts.train, parts.val, parts.test)]
    assert all(sides) and sum(map(len, sides)) == 5


def test_a_recording_on_two_sides_is_refused(tmp_path):
    with pytest.raises(ActrecError, match=r"'0\.mp4' has segments in both train and test"):
        make_split(*segments(tmp_path, "split", lambda n, t: "test" if t > 3 else "train"))


def test_a_recording_and_its_copy_on_two_sides_are_refused(tmp_path):
    with pytest.raises(ActrecError, match=r"'9\.mp4' has segments in both train and test"):
        make_split(*segments(tmp_path, "split", lambda n, t: "test" if n == 9 else "train"))


def test_folders_label_no_segments():
    whole = {"a/0.mp4": "0", "b/0.mp4": "1"}
    parts = make_split(whole | {"a/0.mp4#t=1": "0#t=1"}, None, unusable={"a/0.mp4#t=99": "too late"})
    assert ([e.id for e in parts.train], parts.missing) == (list(whole), ())
    with pytest.raises(ActrecError, match="Give it as --labels"):
        make_split({"a/0.mp4#t=1": "0#t=1"}, None)


def test_segments_that_were_not_extracted_are_named(tmp_path):
    _, labels = segments(tmp_path, "note", lambda n, t: "")
    with pytest.raises(ActrecError, match=r"60 listed videos .* give `actrec extract` these --labels"):
        make_split({f"{n}.mp4": str(n) for n in range(10)}, labels)


@given(
    st.sampled_from([10, 12.5, 15, 24, 25, 30000 / 1001, 30, 50, 60000 / 1001, 60, 120]),
    st.lists(st.integers(0, 3000), max_size=8),
    st.integers(0, 1),
    st.integers(0, 1),
)
def test_frame_columns_give_the_rate(tmp_path_factory, rate, starts, first, inclusive):
    rows = [
        f"a,x,{n / rate:.2f},{(n + 40) / rate:.2f},{n + first},{n + 40 + first - inclusive}\n"
        for n in [*starts, 9000]
    ]
    labels = table(
        tmp_path_factory.mktemp("t"), "path,label,start,end,start_frame,stop_frame\n" + "".join(rows)
    )
    assert Labels(labels).rates(["cam/a"]) == {"cam/a": rate}


@pytest.mark.parametrize(
    ("rows", "rates"),
    [
        ("a,x,0,2,1,120\na,y,2,4,121,240\nb,x,0,2,0,48", {"a": 60, "b": 24}),
        ("a,x,0,2,1,60\na,y,2,4,61,120\na,x,4,6,121,1800", {"a": 30}),
        ("a,x,1,2,7,500\na,y,3,4,20,90", {}),
        ("a,x,0,2,0,0\nb,x,1,2,,\nb,y,,,1,50", {}),
    ],
)
def test_a_rate_needs_most_rows_to_agree(tmp_path, rows, rates):
    labels = table(tmp_path, f"path,label,from,to,First frame,Last frame\n{rows}")
    assert Labels(labels).rates(["a", "b"]) == rates
