"""A live run's cache of features, which writes seldom and is bounded."""

from lookback.learner.model.encoders import feature_cache
from lookback.learner.model.encoders.feature_cache import FeatureCache


def test_unwritten_features_are_found_erased_and_kept_at_a_stop_within_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(feature_cache, "_MOST_ROWS", 3)
    cache = FeatureCache(tmp_path, keep_s=100)
    cache.put_all("kind", {1: b"first", 2: b"secret"})
    assert (cache.get("kind", 2), list(tmp_path.iterdir())) == (b"secret", [])
    cache.erase([2])
    assert cache.get("kind", 2) is None
    cache.put_all("kind", {3: b"c", 4: b"d", 5: b"e"})
    cache.close()
    assert not any(b"secret" in path.read_bytes() for path in tmp_path.iterdir())
    assert [cache.get("kind", digest) for digest in (1, 3, 4, 5)] == [None, b"c", b"d", b"e"]
