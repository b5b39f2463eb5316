"""The cache on disk."""

from kinema.video import cache


def test_the_cache_keeps_to_its_limit_and_keeps_what_is_in_use(tmp_path, monkeypatch):
    monkeypatch.setenv("KINEMA_CACHE", str(tmp_path))
    monkeypatch.setattr(cache, "MAX_BYTES", 2**20)
    cache.write("a", "in use", b"kept")
    cache.write("b", "other kind", b"kept")
    (tmp_path / "a/my").mkdir()
    (tmp_path / "a/my/notes.txt").write_text("not an entry")
    for number in range(200):
        cache.write("a", str(number), bytes(20_000))
        assert cache.read("a", "in use") == b"kept"
    assert 2**19 < sum(path.stat().st_size for path in tmp_path.glob("a/*/*")) <= 2**20
    assert (cache.read("a", "0"), cache.read("a", "199")) == (None, bytes(20_000))
    assert cache.read("b", "other kind") == b"kept"
    assert (tmp_path / "a/my/notes.txt").exists()


def test_a_cache_that_cannot_be_written_raises_nothing(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("KINEMA_CACHE", str(tmp_path / "file"))
    cache.write("a", "key", b"content")
    assert cache.read("a", "key") is None
