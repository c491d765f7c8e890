"""Downloads, by the real hub client from a hub of the test's own."""

import hashlib
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from huggingface_hub import constants, try_to_load_from_cache
from huggingface_hub.utils._shared_blobs import publish_blob_to_shared_store

from actrec import ActrecError
from actrec.pretrained import downloads

CONTENT = b"weights" * 1000
FILE = "model.safetensors"


class Hub(BaseHTTPRequestHandler):
    sent = CONTENT

    def do_HEAD(self):
        self.send_response(200 if "/known/" in self.path else 404)
        self.send_header("ETag", hashlib.sha256(CONTENT).hexdigest())
        self.send_header("X-Repo-Commit", "0" * 40)
        self.send_header("Content-Length", len(CONTENT))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(self.sent)

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        for name, value in {
            "ENDPOINT": endpoint,
            "HUGGINGFACE_CO_URL_TEMPLATE": endpoint + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "HF_ASSETS_CACHE": str(tmp_path / "assets"),
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        }.items():
            monkeypatch.setattr(constants, name, value)
        yield
        server.shutdown()


def test_the_size_of_what_is_not_cached_is_announced(caplog):
    caplog.set_level("INFO", "actrec")
    sizes = {"a/known": 0.8, "b/known": 1.5}
    for source in *sizes, None:
        downloads.announce(sizes)
        source and downloads.fetch(source, "")
    assert re.findall(r"About (.*) GB", caplog.text) == ["2.3", "1.5"]


def test_a_download_is_silent_and_then_works_offline(monkeypatch, capfd):
    assert downloads.fetch("a/known", "").path.read_bytes() == CONTENT
    assert capfd.readouterr() == ("", "")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert downloads.fetch("a/known", "").path.read_bytes() == CONTENT
    with pytest.raises(ActrecError, match=r"a/other \(HF_HUB_OFFLINE is set\)"):
        downloads.fetch("a/other", "")


@pytest.mark.parametrize("name", ["HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"])
def test_a_timeout_of_decades_stops_no_download_and_is_left_as_it_was(name, monkeypatch):
    monkeypatch.setattr(constants, name, 1_500_000_000)
    assert downloads.fetch("a/known", "").path.read_bytes() == CONTENT
    assert getattr(constants, name) == 1_500_000_000


def test_a_failed_download_names_its_cause_and_the_cure():
    with pytest.raises(ActrecError, match=r"Cannot download a/other \(.*404.*or bring a copy"):
        downloads.fetch("a/other", "bring a copy")


def share(blob):
    """As the hub's client does after a download through Xet, which names the bytes by another hash."""
    options = {"xet_hash": "ab" * 32, "cache_dir": constants.HF_HUB_CACHE, "expected_size": len(CONTENT)}
    assert publish_blob_to_shared_store(blob_path=str(blob), **options)


@pytest.mark.parametrize("layout", ["links", "shared blobs", "no links", "copied without its links"])
def test_a_damaged_download_is_named_and_deleting_it_mends_it(layout, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_SYMLINKS", layout == "no links")
    blob, snapshot = downloads.fetch("a/known", "").path, Path(try_to_load_from_cache("a/known", FILE))
    if layout == "shared blobs":
        share(blob)
    elif layout == "copied without its links":
        blob.replace(snapshot)
    path = downloads.fetch("a/known", "").path
    path.chmod(0o644)
    path.write_bytes(CONTENT[::-1])
    named = rf"{re.escape(str(path))} is damaged\. Delete it"
    with pytest.raises(ActrecError, match=named):
        downloads.fetch("a/known", "")
    if snapshot.is_symlink():
        with pytest.raises(ActrecError, match=named):
            downloads.weights_file(snapshot)
    path.unlink()
    assert downloads.fetch("a/known", "").sha256 == hashlib.sha256(CONTENT).hexdigest()


@pytest.mark.parametrize("links", [True, False])
def test_damage_on_the_way_is_named(links, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_SYMLINKS", not links)
    monkeypatch.setattr(Hub, "sent", CONTENT[::-1])
    for _ in range(2):
        with pytest.raises(ActrecError, match="is damaged"):
            downloads.fetch("a/known", "")


def test_a_users_file_is_never_taken_for_a_download(tmp_path):
    (path := tmp_path / "blobs" / ("0" * 64)).parent.mkdir()
    path.write_bytes(CONTENT)
    assert downloads.weights_file(path) == (path, hashlib.sha256(CONTENT).hexdigest())


def test_a_url_is_downloaded_once_into_torchvisions_cache_and_checked_each_time(tmp_path, monkeypatch):
    calls, start = [], hashlib.sha256(CONTENT).hexdigest()[:8]
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setattr(
        "torch.hub.download_url_to_file",
        lambda _, to, digest, **__: calls.append(digest) or Path(to).write_bytes(CONTENT),
    )
    url, path = f"https://127.0.0.1/net-{start}.pth", tmp_path.resolve() / f"hub/checkpoints/net-{start}.pth"
    assert [downloads.fetch(url, "").path for _ in range(2)] == [path, path]
    assert calls == [start]
    path.write_bytes(CONTENT[::-1])
    with pytest.raises(ActrecError, match="is damaged"):
        downloads.fetch(url, "")
