import numpy as np
import pytest

import kinema
from kinema.preprocess.frame_cache import FrameCache
from support import drifting, encode


def test_kept_frames_are_the_decoded_ones_and_a_failed_decode_costs_no_room(tmp_path):
    good, bad = (kinema.Video(encode(tmp_path / f"{n}.mp4", drifting(10, seed=n))) for n in (0, 1))
    cache, expected = FrameCache(10 * 16 * 16 * 3), good.pixels([7, 2, 7], (16, 16))
    (tmp_path / "1.mp4").write_text("gone")
    with pytest.raises(kinema.KinemaError):
        cache.pixels(bad, [1], (16, 16), range(10))
    cache.pixels(good, [0], (16, 16), range(10))
    (tmp_path / "0.mp4").write_text("gone")  # so the frames can come from the cache alone
    assert np.array_equal(cache.pixels(good, [7, 2, 7], (16, 16)), expected)
