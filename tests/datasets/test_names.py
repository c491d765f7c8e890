import pytest

from actrec.datasets.names import VideoFinder, source_of
from actrec.errors import ActrecError

FINDER = VideoFinder(
    [
        *("run/a.mp4", "walk/a.mp4", "run/b.mp4", "run/b.avi", "run/c.mp4", "run/C.mp4"),
        *("run/cafe\u0301.MOV", "run/take.1", "run/take.2.mp4", "run/#1 [a]; 50%.mp4"),
    ]
)


@pytest.mark.parametrize(
    ("name", "id_"),
    [
        ("run/b.avi", "run/b.avi"),
        ("run/a.avi", "run/a.mp4"),
        ("walk/a", "walk/a.mp4"),
        (".\\run\\b.avi", "run/b.avi"),
        ("RUN/B.MP4", "run/b.mp4"),
        ("./run/C.mp4", "run/C.mp4"),
        ("caf\u00e9.mov", "run/cafe\u0301.MOV"),
        ("D:\\data\\walk\\a.mp4", "walk/a.mp4"),
        ("/data/run/b.mp4", "run/b.mp4"),
        ("take.1.avi", "run/take.1"),
        ("take.2", "run/take.2.mp4"),
        ("#1 [a]; 50%", "run/#1 [a]; 50%.mp4"),
        ("run/take.3", None),
        ("swim/b.mp4", None),
        ("rerun/a.mp4", None),
        (".", None),
    ],
)
def test_a_name_finds_its_video(name, id_):
    assert FINDER.find(name) == id_


@pytest.mark.parametrize(
    ("name", "candidates"),
    [("a.mp4", "'run/a.mp4', 'walk/a.mp4'"), ("run/b.mkv", "'run/b.avi', 'run/b.mp4'")],
)
def test_an_ambiguous_name_lists_the_candidates(name, candidates):
    with pytest.raises(ActrecError, match=f"fits 2 videos: {candidates}"):
        FINDER.find(name)


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("Archery/v_Archery_g03_c02.avi", "v_Archery_g03"),
        ("v_Archery_g03_c02", "v_Archery_g03"),
        ("fall_floor/#A_film_fall_floor_f_cm_np1_ri_med_12.mp4", "#A_film_fall_floor"),
        ("run/cam_g01_take.mp4", None),
        ("run/v_Archery_g03_c02_copy.avi", None),
        ("run/film_run_1.avi", None),
    ],
)
def test_only_a_whole_official_name_has_a_source(name, source):
    assert source_of(name) == source
