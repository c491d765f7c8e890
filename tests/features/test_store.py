import errno
import itertools
import json
import multiprocessing
import os
import shutil
import tempfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import actrec
from actrec import ActrecError, FeatureStore
from actrec.features import StoreWriter
from actrec.features import writer as writing
from actrec.runtime.process_group import ProcessGroup
from tests.tiny import source_of, spec_of, write_store

SPEC = spec_of("clips", (16, 3))


def values(content):
    return np.random.default_rng(content).normal(size=SPEC.shape).astype(np.float16)


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "SHARD_VIDEOS", 2)
    return write_store(tmp_path / "store", {SPEC: {f"a/{n}.mp4": values(n) for n in range(5)}})


def shards(store):
    return sorted(store.glob("*/*.h5"))


def stored_hashes(writer):
    return {row.content_hash for row in writer.stored(SPEC)}


@given(st.lists(st.dictionaries(st.text(min_size=1, max_size=4), st.integers(0, 5), max_size=5), max_size=4))
def test_a_store_serves_exactly_the_latest_folder(history):
    with tempfile.TemporaryDirectory() as folder:
        written = set()
        for videos in history:
            writer = StoreWriter(Path(folder), ProcessGroup())
            stored = stored_hashes(writer)
            assert stored == written
            writer.begin({name: source_of(content) for name, content in videos.items()}, [SPEC])
            for name, content in videos.items():
                if source_of(content).content_hash not in stored:
                    writer.add(SPEC, name, values(content))
                    written.add(source_of(content).content_hash)
            writer.finish({})
            opened = FeatureStore(folder)
            assert opened.video_ids == sorted(videos)
            for name, content in videos.items():
                np.testing.assert_array_equal(opened.read(name, "clips"), values(content))


def test_plain_h5py_reads_the_shards(store):
    found = {}
    for path in shards(store):
        with h5py.File(path) as shard:
            assert (shard["features"].dtype, shard["features"].chunks) == (np.float16, None)
            assert json.loads(shard.attrs["spec"])["name"] == "clips"
            found |= zip(shard["video_ids"].asstr()[:], shard["features"][:], strict=True)
    assert len(shards(store)) == 3
    np.testing.assert_array_equal([found[f"a/{n}.mp4"] for n in range(5)], [values(n) for n in range(5)])


def test_a_shard_is_closed_when_its_time_is_up(tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "SHARD_SECONDS", 0)
    assert len(shards(write_store(tmp_path, {SPEC: {"a": values(0), "b": values(1)}}))) == 2


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods()[:2])
def test_worker_processes_read_the_same_values(store, method):
    opened = FeatureStore(store)
    opened.read("a/0.mp4", "clips")
    with multiprocessing.get_context(method).Pool(2) as pool:
        rows = pool.starmap(opened.read, [(name, "clips") for name in opened.video_ids])
    np.testing.assert_array_equal(rows, [values(n) for n in range(5)])


def test_a_flipped_byte_is_named_and_only_its_row_is_lost(store):
    path = shards(store)[0]
    data = bytearray(path.read_bytes())
    data[data.index(values(1).tobytes()) + 7] ^= 1
    path.write_bytes(data)
    with pytest.raises(ActrecError, match=r"a/1\.mp4 fails its checksum"):
        FeatureStore(store).read("a/1.mp4", "clips")
    assert actrec.inspect_store(store).damage == []
    assert path.name in actrec.inspect_store(store, verify=True).damage[0]
    assert stored_hashes(StoreWriter(store, ProcessGroup())) == {
        source_of(f"a/{n}.mp4").content_hash for n in (0, 2, 3, 4)
    }
    assert actrec.inspect_store(store, verify=True).damage == []


@pytest.mark.parametrize("failing_call", range(3))
def test_a_passing_read_error_is_an_error_and_sets_no_shard_aside(store, monkeypatch, failing_call):
    """The first call reads the shard's index, and the next ones its rows."""
    before, writer, opened, calls = (
        shards(store),
        StoreWriter(store, ProcessGroup()),
        Path.open,
        itertools.count(),
    )

    def flaky(path, *arguments):
        if path == before[0] and next(calls) == failing_call:
            raise OSError(errno.EIO, "Input/output error")
        return opened(path, *arguments)

    monkeypatch.setattr(Path, "open", flaky)
    with pytest.raises(ActrecError, match=r"Cannot read .*Input/output error"):
        stored_hashes(writer)
    assert len(stored_hashes(writer)) == 5 and shards(store) == before


@pytest.mark.parametrize("text", ["{}", '{"videos": {}}', '{"format": 1, "shop": "Bo"}', "[1]", "notes"])
def test_a_users_own_store_json_is_no_store(tmp_path, text):
    (tmp_path / "store.json").write_text(text)
    with pytest.raises(ActrecError, match="holds other files"):
        StoreWriter(tmp_path, ProcessGroup())
    with pytest.raises(ActrecError, match="not a feature store"):
        FeatureStore(tmp_path)


def test_a_truncated_shard_is_named_and_the_rest_is_served(store):
    path = shards(store)[0]
    path.write_bytes(path.read_bytes()[:-9])
    assert FeatureStore(store).video_ids == ["a/2.mp4", "a/3.mp4", "a/4.mp4"]
    assert path.name in actrec.inspect_store(store).damage[0]


@pytest.mark.parametrize("kind", ["link", "external", "virtual"])
def test_a_shard_never_leads_to_another_file(store, tmp_path, kind):
    path, other = shards(store)[0], tmp_path / "other.h5"
    shutil.copy(path, other)
    shape = (2, *SPEC.shape)
    with h5py.File(path, "r+") as shard:
        offset = shard["features"].id.get_offset()
        del shard["features"]
        if kind == "link":
            shard["features"] = h5py.ExternalLink(other, "features")
        elif kind == "external":
            shard.create_dataset("features", shape, "<f2", external=[(str(other), offset, 192)])
        else:
            layout = h5py.VirtualLayout(shape, "<f2")
            layout[:] = h5py.VirtualSource(other, "features", shape)
            shard.create_virtual_dataset("features", layout)
    assert "a/0.mp4" not in FeatureStore(store).video_ids
    assert "features is" in actrec.inspect_store(store).damage[0]


def test_a_full_disk_loses_nothing(store, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = {path: path.read_bytes() for path in store.rglob("*") if path.is_file()}
    writer = StoreWriter(store, ProcessGroup())
    writer.add(SPEC, "a/0.mp4", values(9))
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(ActrecError, match="No space left"):
        writer.finish({})
    assert {path: path.read_bytes() for path in store.rglob("*") if path.is_file()} == before


def test_other_weights_are_another_stream(store):
    other = spec_of("clips", SPEC.shape, weights="1")
    opened = FeatureStore(write_store(store, {other: {"a/0.mp4": values(7)}}))
    assert sorted(opened.streams) == sorted([SPEC.key, other.key])
    np.testing.assert_array_equal(opened.read("a/0.mp4", SPEC.key), values(0))
    np.testing.assert_array_equal(opened.read("a/0.mp4", other.key), values(7))
    with pytest.raises(ActrecError, match="several streams") as refusal:
        opened.read("a/0.mp4", "clips")
    assert SPEC.key in str(refusal.value) and other.key in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"format": 99}', "format 99.*Upgrade"),
        ("{", "damaged"),
        ('{"videos": 3}', "videos"),
        ("[]", "damaged"),
    ],
)
def test_a_bad_catalogue_is_refused_by_name(store, text, message):
    (store / "store.json").write_text(text)
    with pytest.raises(ActrecError, match=message):
        FeatureStore(store)


def test_unknown_names_are_refused(store):
    with pytest.raises(ActrecError, match="only: clips"):
        FeatureStore(store).read("a/0.mp4", "cubes")
    with pytest.raises(ActrecError, match="no current clips features"):
        FeatureStore(store).read("b.mp4", "clips")
    with pytest.raises(ActrecError, match="not a feature store"):
        FeatureStore(store / "nothing")
