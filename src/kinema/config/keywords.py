"""Settings as the typed keywords of a function, so that `help`, notebooks and the stub know them."""

import inspect
from collections.abc import Callable, Collection, Iterator
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

from pydantic.fields import FieldInfo

from kinema.config.base import Group, PathText
from kinema.config.clip import DERIVED_SETTINGS

Function = TypeVar("Function", bound=Callable[..., Any])


class Text(str):
    """An annotation or default that a signature shows as it is, without quotes."""

    def __repr__(self) -> str:
        return str(self)


def takes_settings(*groups: type[Group], without: Collection[str] = ()) -> Callable[[Function], Function]:
    """Shows the groups' settings in place of a function's `**settings`, in its signature and docstring."""

    def describe(function: Function) -> Function:
        signature = inspect.signature(function)
        own = [one for one in signature.parameters.values() if one.kind != inspect.Parameter.VAR_KEYWORD]
        taken, lines = {*signature.parameters, *without, *DERIVED_SETTINGS}, []
        for name, annotation, description in (keyword for group in groups for keyword in keywords(group)):
            if name not in taken:
                taken.add(name)
                own.append(
                    inspect.Parameter(
                        name, inspect.Parameter.KEYWORD_ONLY, default=Text("..."), annotation=Text(annotation)
                    )
                )
                lines.append(f"    {name}: {description}")
        function.__signature__ = signature.replace(parameters=own)  # type: ignore[attr-defined]
        function.__doc__ = "\n".join([inspect.getdoc(function) or "", "", "Settings:", *lines])
        return function

    return describe


def keywords(group: type[Group], prefix: str = "") -> Iterator[tuple[str, str, str]]:
    """Yields each keyword with its type and description. A nested group is a dict, and also spelt out."""
    for name, field in group.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, Group):
            yield name, field.annotation.__name__, f"the {name}_ settings below, as a dict"
            yield from keywords(field.annotation, f"{name}_")
        else:
            yield prefix + name, type_text(field), field.description or ""


def type_text(field: FieldInfo) -> str:
    """Returns the type of what may be given for a setting, which is wider than that of what is stored."""
    return _text(Annotated[field.annotation, *field.metadata] if field.metadata else field.annotation)


def _text(annotation: Any) -> str:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return "PathLike" if get_args(PathText)[1] in arguments[1:] else _text(arguments[0])
    if origin is Literal:
        return f"Literal[{', '.join(map(repr, arguments))}]"
    if origin is tuple:
        item = _text(arguments[0])
        return " | ".join(dict.fromkeys([f"Sequence[{item}]", item, "str"]))
    if arguments:
        return " | ".join(map(_text, arguments))
    return "None" if annotation is type(None) else annotation.__name__
