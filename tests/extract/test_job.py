import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from actrec import ActrecError, FeatureStore, extract_features
from actrec.extract import encoder
from actrec.features import StoreWriter
from tests.tiny import colour_video, colour_videos, rows_of


@pytest.fixture
def videos(tmp_path):
    return colour_videos(tmp_path / "videos", 2)


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


def test_a_second_run_loads_no_network_even_from_a_copy(tiny, videos, store, monkeypatch, capfd):
    assert extract_features(str(videos), str(store), **tiny).extracted == 6
    monkeypatch.delattr(encoder, "read_state")
    again = extract_features(shutil.copytree(videos, videos.with_name("copy")), store, **tiny)
    assert (again.extracted, again.up_to_date) == (0, 6)
    assert capfd.readouterr() == ("", "")


def test_only_what_changed_is_extracted_and_no_stale_row_is_served(tiny, videos, store):
    extract_features(videos, store, **tiny)
    colour_video(videos / "red/0.mp4", 0, 77)
    colour_video(videos / "red/new.mp4", 0, 78)
    (videos / "green/0.mp4").unlink()
    (videos / "blue/0.mp4").rename(videos / "green/relabelled.mp4")
    assert extract_features(videos, store, **tiny).extracted == 2
    extract_features(videos, store.with_name("fresh"), **tiny)
    np.testing.assert_equal(rows_of(store), rows_of(store.with_name("fresh")))


def test_a_second_backbone_adds_only_its_stream(tiny, videos, store):
    extract_features(videos, store, **tiny | {"motion": "none", "motion_weights": None})
    before = {path: path.read_bytes() for path in store.glob("cubes*/*.h5")}
    extract_features(videos, store, **tiny)
    assert FeatureStore(store).streams == ["clips", "cubes"]
    assert before and {path: path.read_bytes() for path in store.glob("cubes*/*.h5")} == before


def test_batch_size_and_workers_do_not_change_features(tiny, videos, store):
    extract_features(videos, store / "a", batch_size=1, workers=1, precision="fp32", **tiny)
    extract_features(videos, store / "b", batch_size=4, workers=3, precision="fp32", **tiny)
    a, b = rows_of(store / "a"), rows_of(store / "b")
    for key, row in a.items():
        np.testing.assert_allclose(row, b[key], atol=2e-3)
    assert np.abs(a["red/0.mp4", "cubes"] - a["red/1.mp4", "cubes"]).max() > 0.1


def test_a_bad_video_is_named_and_tried_again(tiny, videos, store):
    extract_features(videos, store, **tiny)
    (videos / "red/0.mp4").write_text("<html>Not found</html>")
    (videos / "red/link.mp4").symlink_to("gone.mp4")
    for _ in range(2):
        result = extract_features(videos, store, **tiny)
        assert list(result.failures) == ["red/0.mp4", "red/link.mp4"]
    assert FeatureStore(store).failures == result.failures
    assert "red/0.mp4" not in FeatureStore(store).video_ids
    colour_video(videos / "red/0.mp4", 0, 50)
    (videos / "red/link.mp4").unlink()
    assert extract_features(videos, store, **tiny).extracted == 1
    assert FeatureStore(store).failures == {}


def test_an_interrupted_run_keeps_what_it_did(tiny, videos, store, monkeypatch):
    add = StoreWriter.add

    def interrupted(self, spec, name, *rest):
        if name == "red/0.mp4":
            raise KeyboardInterrupt
        add(self, spec, name, *rest)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(StoreWriter, "add", interrupted)
        extract_features(videos, store, **tiny)
    assert extract_features(videos, store, **tiny).extracted == 2


def test_a_truncated_shard_is_mended(tiny, videos, store):
    extract_features(videos, store, **tiny)
    before = rows_of(store)
    next(store.glob("cubes*/*.h5")).write_bytes(b"\x89HDF")
    assert extract_features(videos, store, **tiny).extracted == 6
    np.testing.assert_equal(rows_of(store), before)


def test_values_that_overflow_float16_fail_the_video(tiny, videos, store):
    path = tiny["motion_weights"]
    save_file({key: value * 1e8 for key, value in load_file(path).items()}, path)
    result = extract_features(videos, store, **tiny)
    assert len(result.failures) == 6 and "not finite" in result.failures["red/0.mp4"]
    assert FeatureStore(store).video_ids == []


def test_labels_limit_the_work_and_hide_nothing(tiny, videos, store, tmp_path):
    for name in "red", "blue":
        (tmp_path / "labels.csv").write_text(f"path,label\n{name}/0.mp4,{name}\n")
        assert extract_features(videos, store, labels=tmp_path / "labels.csv", **tiny).extracted == 1
    assert FeatureStore(store).video_ids == ["blue/0.mp4", "red/0.mp4"]


def test_another_folder_or_a_foreign_out_is_refused(tiny, videos, store, tmp_path):
    extract_features(videos, store, **tiny)
    colour_video(tmp_path / "other/x/1.mp4", 0, 99)
    with pytest.raises(ActrecError, match="another folder"):
        extract_features(tmp_path / "other", store, **tiny)
    assert len(FeatureStore(store).video_ids) == 6
    with pytest.raises(ActrecError, match="holds other files"):
        extract_features(videos, tmp_path / "other", **tiny)


def test_other_videos_under_the_same_numbered_names_are_refused(tiny, videos, store, tmp_path):
    extract_features(videos, store, **tiny)
    for channel, name in enumerate(["red", "green", "blue"]):
        colour_video(tmp_path / f"test/{name}/0.mp4", channel, 99)
    with pytest.raises(ActrecError, match="another folder"):
        extract_features(tmp_path / "test", store, **tiny)


def test_a_damaged_spec_is_written_again(tiny, videos, store):
    extract_features(videos, store, **tiny)
    next(store.glob("*/spec.json")).write_text("{")
    assert extract_features(videos, store, **tiny).up_to_date == 6
    assert FeatureStore(store).streams == ["clips", "cubes"]


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_bad_weights_are_named_before_anything_is_written(tiny, videos, store, tmp_path):
    torch.save({"state_dict": Trap(tmp_path / "ran")}, tmp_path / "pickle.pth")
    (tmp_path / "page.pth").write_text("<html>Quota exceeded</html>")
    for path, message in {
        tmp_path / "pickle.pth": "plain tensors",
        tmp_path / "page.pth": "download",
        tmp_path / "absent.pth": "No such file",
        tiny["appearance_weights"]: "does not fit clips.*another architecture",
    }.items():
        with pytest.raises(ActrecError, match=message):
            extract_features(videos, store, **tiny | {"motion_weights": path})
    assert not store.exists() and not (tmp_path / "ran").exists()


def test_the_paper_preset_says_where_its_weights_are(videos, store):
    with pytest.raises(ActrecError, match=r"3D-ResNets-PyTorch.*--motion-weights"):
        extract_features(videos, store, preset="paper")
