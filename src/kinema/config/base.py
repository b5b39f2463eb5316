"""The base of all settings: typed groups that are read from, and written as, flat dotted names."""

import os
import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic.fields import FieldInfo

from kinema.errors import UsageError, unknown


def _as_list(value: Any) -> Any:
    if isinstance(value, str):
        return [] if value.lower() == "none" else [part.strip() for part in re.split("[,+]", value) if part]
    return [value] if isinstance(value, int | float) else value


Listed = BeforeValidator(_as_list)


PathText = Annotated[str, BeforeValidator(lambda v: os.fspath(v) if isinstance(v, os.PathLike) else v)]


Fraction = Annotated[float, Field(ge=0, le=1)]


def about(default: Any, description: str, **limits: Any) -> Any:
    return Field(default, description=description, **limits)


class Group(BaseModel):
    """Settings that can be read from, and written as, flat dotted names."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @classmethod
    def leaves(cls, prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
        for name, field in cls.model_fields.items():
            if isinstance(field.annotation, type) and issubclass(field.annotation, Group):
                yield from field.annotation.leaves(f"{prefix}{name}.")
            else:
                yield prefix + name, field

    @classmethod
    def dotted(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        """`values` under their full names. ghost={"alpha": 2} and ghost_alpha=2 both mean ghost.alpha."""
        known = {name.replace(".", "_"): name for name, _ in cls.leaves()}
        flat = {}
        for name, value in _flatten(values):
            if (plain := re.sub("[.-]", "_", name)) not in known:
                raise unknown("setting", name, known.values())
            flat[known[plain]] = value
        return flat

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        nested: dict[str, Any] = {}
        for name, value in cls.dotted(values).items():
            group, _, leaf = name.rpartition(".")
            (nested.setdefault(group, {}) if group else nested)[leaf] = value
        try:
            return cls.model_validate(nested)
        except ValidationError as invalid:
            problem = invalid.errors()[0]
            name = ".".join(part for part in problem["loc"] if isinstance(part, str))
            cause = problem.get("ctx", {}).get("error")
            if isinstance(cause, UsageError):
                raise cause from None
            raise UsageError(f"{name} = {problem['input']!r}: {cause or problem['msg'].lower()}") from None

    @classmethod
    def part_of(cls, whole: "Group") -> Self:
        """Returns this group's part of larger settings. What was not set there stays unset."""
        return cls.model_validate(
            {name: getattr(whole, name) for name in cls.model_fields if name in whole.model_fields_set}
        )

    def flat(self) -> dict[str, Any]:
        return dict(_flatten(self.model_dump(mode="json")))

    def replace(self, **changes: Any) -> Self:
        return self.parse(
            self.dotted(self.model_dump(mode="json", exclude_unset=True)) | self.dotted(changes)
        )


def _flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if isinstance(value, Group):
            value = value.model_dump(exclude_unset=True)
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value
