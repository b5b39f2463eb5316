"""The README of a model on the Hub. It names no file, folder or clip."""

import re
from collections.abc import Mapping
from typing import Any

from kinema.progress import percent, printable
from kinema.report.text import CONFOUNDED
from kinema.runs.metadata import ModelMetadata

_HEAD = """\
---
library_name: kinema
pipeline_tag: video-classification
tags: [action-recognition]
---

# {repository}

An action recognition model, made with Kinema from {source}.

```python
import kinema

print(kinema.load("hf:{repository}").predict("clip.mp4"))
```
"""


def model_card(repository: str, metadata: ModelMetadata, scores: Mapping[str, Any] | None) -> str:
    parts = [one.name for one in metadata.probe.extractors] if metadata.probe else [metadata.clip.model]
    lines = [_HEAD.format(repository=repository, source=_as_text(", ".join(parts)))]
    if scores and scores["videos"]:
        low, high = map(percent, scores["top1_interval"])
        kind = "clips, by cross-validation" if scores.get("cross_validated") else "held-out clips"
        top1 = f"Top-1 is {percent(scores['top1'])} on {scores['videos']} {kind}"
        lines += [f"{top1} (95% interval {low} to {high}).", ""]
        lines += [CONFOUNDED, ""] * bool(scores.get("confounded"))
    accuracies = scores["per_class"] if scores else {}
    lines += ["| Class | Accuracy |", "|---|---|"]
    lines += [f"| {_as_text(name)} | {percent(accuracies.get(name))} |" for name in metadata.classes]
    return "\n".join([*lines, ""])


def _as_text(text: str) -> str:
    """Character references mean nothing to Markdown or HTML."""
    return re.sub(r"[^\w ,]|_", lambda found: f"&#{ord(found[0])};", printable(text))
