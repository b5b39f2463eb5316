"""Writes src/kinema/__init__.pyi, which gives editors and mypy every setting as a typed keyword.

Run it after a setting or a public function has changed. A test fails while the stub is out of date.
"""

import ast
import inspect
import subprocess
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import kinema
from kinema.config.base import Group
from kinema.config.keywords import Text, type_text
from kinema.config.settings import Settings

STUB = Path(kinema.__file__).with_suffix(".pyi")
HEAD = """\
# Written by tools/write_stub.py from the settings and the public functions. Do not edit.
# mypy: disable-error-code="override"
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Literal, TypedDict

from torch import nn

from kinema.files import PathLike
from kinema.inference.segments import Segment
from kinema.models.base import VideoModel
from kinema.report.results import Explained, Exported, Prepared
from kinema.training.loop import Callback
from kinema.training.state import EpochMetrics
from kinema.workflows.recognizer import Timeline, VideoLike
"""


def has_keywords(member: Any) -> bool:
    return inspect.isfunction(member) and hasattr(member, "__signature__")


def function_stub(function: Any) -> str:
    """Returns the function's definition as it is written, with the settings in place of `**settings`."""
    (definition,) = ast.parse(textwrap.dedent(inspect.getsource(function))).body
    assert isinstance(definition, ast.FunctionDef)
    arguments = definition.args
    arguments.kwarg, definition.decorator_list = None, []
    arguments.defaults = [ast.Constant(...) for _ in arguments.defaults]
    arguments.kw_defaults = [default and ast.Constant(...) for default in arguments.kw_defaults]
    for name, parameter in function.__signature__.parameters.items():
        if isinstance(parameter.annotation, Text):
            arguments.kwonlyargs.append(ast.arg(name, ast.parse(parameter.annotation, mode="eval").body))
            arguments.kw_defaults.append(ast.Constant(...))
    definition.body = [ast.Expr(ast.Constant(...))]
    return ast.unparse(definition).replace(":\n    ...", ": ...")


def definitions() -> Iterator[str]:
    for field in Settings.model_fields.values():
        if isinstance(group := field.annotation, type) and issubclass(group, Group):
            yield f"class {group.__name__}(TypedDict, total=False):"
            yield from (f"    {name}: {type_text(leaf)}" for name, leaf in group.leaves())
    for name in kinema.__all__:
        member = getattr(kinema, name)
        if has_keywords(member):
            yield function_stub(member)
        elif methods := [method for method in vars(member).values() if has_keywords(method)]:
            yield f"class {name}(_{name}):"
            yield from (textwrap.indent(function_stub(method), "    ") for method in methods)


def imports() -> Iterator[str]:
    for name in kinema.__all__:
        member = getattr(kinema, name)
        if not has_keywords(member):
            alias = "_" * any(map(has_keywords, vars(member).values())) + name
            yield f"from {member.__module__} import {name} as {alias}"


def stub() -> str:
    text = "\n".join([HEAD, *imports(), "__version__: str", *definitions()])
    for command in ["check", "--fix", "--exit-zero", "--quiet"], ["format"]:
        ruff = [sys.executable, "-m", "ruff", *command, "--stdin-filename", str(STUB), "-"]
        text = subprocess.run(ruff, input=text, capture_output=True, encoding="utf-8", check=True).stdout
    return text


if __name__ == "__main__":
    STUB.write_text(stub(), encoding="utf-8")
