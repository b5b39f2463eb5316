import re

import numpy as np

import kinema
from kinema.datasets import Dataset
from kinema.datasets.audit import Audit
from kinema.datasets.selection import Selection
from kinema.evaluation.metrics import Scores
from kinema.report.run import write_report
from support import refused, run


def test_the_report_has_its_parts_and_needs_no_network(trained):
    page = (trained / "report.html").read_text(encoding="utf-8")
    parts = [
        "95% interval",
        "Frame accuracy",
        "Calibration error",
        "Reliability",
        "Confusion matrix",
        "Precision",
    ]
    assert [
        part
        for part in [*parts, "Most confident mistakes", "ghost.probability", "color-scheme: dark"]
        if part not in page
    ] == []
    assert page.count("<polyline") == 9
    assert all(link.startswith("data:") for link in re.findall(r'(?:src|href)="([^"]*)', page))


def test_evaluate_writes_a_report_that_names_skipped_files(trained, own_clips, tmp_path):
    (own_clips / "val/left/<i>broken.mp4").write_text("no video")
    run("evaluate", trained, own_clips, "--out", tmp_path / "scored")
    assert "val/left/&lt;i&gt;broken.mp4" in (tmp_path / "scored/report.html").read_text(encoding="utf-8")
    assert len((tmp_path / "scored/predictions.csv").read_text().splitlines()) == 10
    assert "holds a run" in refused("evaluate", trained, own_clips, "--out", trained)


def test_400_classes_get_a_map_and_the_worst_pairs_by_name(trained, tmp_path):
    labels = np.arange(2000) % 400
    predicted = np.where(labels == 7, 311, labels)
    samples = [kinema.datasets.Sample(f"{n}.mp4", (f"class {label}",)) for n, label in enumerate(labels)]
    eye = np.eye(400, dtype=np.float32)
    scores = Scores(
        [f"class {n}" for n in range(400)], [s.name for s in samples], eye[predicted], eye[labels] > 0
    )
    selection = Selection(Audit(Dataset("", samples)), samples)
    write_report(
        tmp_path / "a.html", "many", scores, selection, kinema.load(trained).predictor.reader, [], {}
    )
    page = (tmp_path / "a.html").read_text(encoding="utf-8")
    assert '<td>class 7</td><td class="text">class 311</td><td>5&nbsp;of&nbsp;5' in page
    assert "data:image/png" in page
    assert len(page) < 150_000
