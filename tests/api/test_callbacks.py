import json

import kinema

SMALL = {"model": "mvitv2_xs", "size": 32, "frames": 4, "batch_size": 6, "precision": "fp32"}


def test_callbacks_get_each_epochs_metrics_and_can_stop_the_run(clips, tmp_path):
    seen = []
    callbacks = [seen.append, lambda metrics: metrics, lambda metrics: metrics["epoch"] == 2]
    recognizer = kinema.train(clips, tmp_path, epochs=9, callbacks=callbacks, tensorboard=True, **SMALL)
    assert seen == [json.loads(line) for line in (tmp_path / "metrics.jsonl").read_text().splitlines()]
    assert [metrics["epoch"] for metrics in seen] == [1, 2]
    scores = json.loads((tmp_path / "scores.json").read_text())
    assert (scores["epoch"], scores["top1"]) == (2, recognizer.evaluate(clips).top1)
    assert b"val/top1" in b"".join(path.read_bytes() for path in (tmp_path / "tensorboard").iterdir())
