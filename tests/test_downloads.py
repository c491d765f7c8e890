"""Downloads, by the real hub client from a hub of the test's own."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from huggingface_hub import constants

from actrec import ActrecError, downloads

CONTENT = b"weights" * 1000


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(200 if "/known/" in self.path else 404)
        self.send_header("ETag", hashlib.sha256(CONTENT).hexdigest())
        self.send_header("X-Repo-Commit", "0" * 40)
        self.send_header("Content-Length", len(CONTENT))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(CONTENT)

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        download, endpoint = downloads.hf_hub_download, f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(
            downloads,
            "hf_hub_download",
            lambda *a, **k: download(*a, **k, endpoint=endpoint, cache_dir=tmp_path, token=False),
        )
        yield
        server.shutdown()


def test_a_download_is_silent_and_then_works_offline(monkeypatch, capfd):
    assert downloads.fetch("a/known", "").path.read_bytes() == CONTENT
    assert capfd.readouterr() == ("", "")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert downloads.fetch("a/known", "").path.read_bytes() == CONTENT
    with pytest.raises(ActrecError, match=r"a/other \(HF_HUB_OFFLINE is set\)"):
        downloads.fetch("a/other", "")


def test_a_failed_download_names_its_cause_and_the_cure():
    with pytest.raises(ActrecError, match=r"Cannot download a/other \(.*404.*or bring a copy"):
        downloads.fetch("a/other", "bring a copy")


def test_a_damaged_download_is_named_and_deleting_it_mends_it():
    path = downloads.fetch("a/known", "").path
    path.write_bytes(CONTENT[::-1])
    with pytest.raises(ActrecError, match=r"damaged\. Delete it"):
        downloads.fetch("a/known", "")
    with pytest.raises(ActrecError, match=r"damaged\. Delete it"):
        downloads.weights_file(path)
    path.unlink()
    assert downloads.fetch("a/known", "").sha256 == hashlib.sha256(CONTENT).hexdigest()
