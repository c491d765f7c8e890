import hashlib
import os

from actrec.pretrained import cache


def test_a_file_is_hashed_once_until_it_changes(tmp_path, monkeypatch):
    reads, real = [], cache.sha256
    monkeypatch.setattr(cache, "sha256", lambda path: reads.append(path) or real(path))
    (path := tmp_path / "weights").write_bytes(b"first")

    def is_hash_of(data):
        return cache.remembered_sha256(path) == hashlib.sha256(data).hexdigest()

    assert is_hash_of(b"first")  # It is too new to be remembered.
    monkeypatch.setattr(cache, "_SETTLED_S", -1)
    assert is_hash_of(b"first")
    assert is_hash_of(b"first")
    assert len(reads) == 2
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        path.write_bytes(b"other")
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert is_hash_of(b"other")
