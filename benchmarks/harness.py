"""Running the sides of a comparison in turns, each in a process of its own, and printing the outcome."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
Result = dict[str, Any]
Row = list[str]


def measure(
    *command: object, peer: Path | None = None, variables: dict[str, str] | None = None, status: int = 0
) -> Result:
    """The JSON object that a Python command prints, with its wall time and peak memory."""
    environment = os.environ | (variables or {}) | ({"PYTHONPATH": str(peer)} if peer else {})
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        started = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, *map(str, command)], env=environment, stdout=out, stderr=err
        )
        _, ending, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - started
        out.seek(0), err.seek(0)
        if os.waitstatus_to_exitcode(ending) != status:
            sys.exit(f"{command} failed:\n{err.read()[-2000:]}")
        last = (out.read().splitlines() or [""])[-1]
    return (json.loads(last) if last.startswith("{") else {}) | {"wall": wall, "mb": usage.ru_maxrss // 1024}


probe = partial(measure, HERE / "probes.py")
command = partial(measure, "-m", "kinema")


def alternate(rounds: int, **sides: Callable[[], Result]) -> dict[str, list[Result]]:
    results: dict[str, list[Result]] = {name: [] for name in sides}
    for _ in range(rounds):
        for name, side in sides.items():
            results[name].append(side())
    return results


def middle(results: list[Result], key: str) -> float:
    return statistics.median(result[key] for result in results)


def ratio(peer: list[Result], ours: list[Result], key: str) -> str:
    ratios = [theirs[key] / own[key] for theirs, own in zip(peer, ours, strict=True)]
    return f"{statistics.median(ratios):.2f}x" + (
        f" ±{(max(ratios) - min(ratios)) / 2:.2f}" if len(ratios) > 1 else ""
    )


def peak_memory(found: dict[str, list[Result]]) -> str:
    return " / ".join(f"{middle(results, 'mb'):.0f}" for results in found.values())


def print_table(rows: Iterator[Row]) -> None:
    for number, row in enumerate(rows):
        print("| " + " | ".join(row) + " |" + ("" if number else "\n" + "|---" * len(row) + "|"), flush=True)
    print()
