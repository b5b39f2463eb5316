"""Top-1 and time with no flags on the small real sets, beside frozen X-CLIP under a ridge classifier.

python benchmarks/suite.py [SET...] [--recipes quick default best] [--seeds 3] [--no-script]
"""

import argparse
import json
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path

from harness import HERE, Result, Row, command, measure, print_table

SETS = [
    *("suite/ucf10", "suite/interactions", "weizmann", "fights"),
    *("suite/tennis", "suite/crossed.csv", "suite/gestures"),
]


def train(data: Path, recipe: str, seeds: int) -> list[Result]:
    """The first seed starts from an empty cache, and the others find its features."""
    results = []
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(seeds):
            run, cache = Path(folder, str(seed)), {"KINEMA_CACHE": str(Path(folder, "cache"))}
            cost = command("train", data, "--out", run, "--recipe", recipe, "--seed", seed, variables=cache)
            results.append(cost | json.loads((run / "scores.json").read_text()))
    return results


def rows(options: argparse.Namespace) -> Iterator[Row]:
    yield ["Data", "Method", "Top-1", "Cross-validated", "ECE", "Seconds", "With features cached", "Peak MB"]
    for name in options.sets:
        data = options.shared / "data" / name
        for recipe in options.recipes:
            first, *later = results = train(data, recipe, options.seeds)
            keys = "top1", "cross_validated_top1", "ece"
            means = (f"{100 * statistics.mean(result[key] for result in results):.1f}" for key in keys)
            cached = f"{later[0]['wall']:.0f}" if later else "-"
            yield [name, recipe, *means, f"{first['wall']:.0f}", cached, str(first["mb"])]
        if options.script:
            peer = measure(options.shared / "peers/probe_xclip.py", "train", data)
            yield [
                name,
                "script",
                f"{100 * peer['top1']:.1f}",
                "-",
                "-",
                f"{peer['wall']:.0f}",
                "-",
                str(peer["mb"]),
            ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=SETS)
    parser.add_argument("--recipes", nargs="+", default=["quick", "default"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--script", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--shared", type=Path, default=HERE.parent.parent / "shared")
    print_table(rows(parser.parse_args()))
