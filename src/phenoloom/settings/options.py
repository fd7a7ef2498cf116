"""How an option is declared. One declaration serves the command line, study files and Python."""

import os
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, TypeAliasType, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator
from pydantic.fields import FieldInfo

from phenoloom.runtime.errors import InputError, suggestion


def option(default: Any, help: str, metavar: str | None = None, **limits: Any) -> Any:
    """Declare an option. `limits` are pydantic's (`ge`, `le`, `min_length`, `alias`).

    A `metavar` that holds FILE or CODES marks a value that may be a path. Study files resolve those
    against their own folder.
    """
    return Field(default, description=help, json_schema_extra={"metavar": metavar}, **limits)


def metavar(field: FieldInfo) -> str:
    extra: Any = field.json_schema_extra or {}
    return str(extra.get("metavar") or "|".join(_choices(field.annotation)) or "VALUE")


def _choices(annotation: object) -> list[str]:
    if isinstance(annotation, TypeAliasType):
        return _choices(annotation.__value__)
    if get_origin(annotation) is Literal:
        return [str(choice) for choice in get_args(annotation)]
    return [choice for part in get_args(annotation) for choice in _choices(part)]


def flag(name: str) -> str:
    return "--" + name.rstrip("_").replace("_", "-")


def _split(value: object) -> object:
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    return [value] if isinstance(value, int) else value


def _join(value: object) -> object:
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else value


# Lists may be typed as "2,4,8".
type Integers = Annotated[tuple[int, ...], BeforeValidator(_split)]
type Texts = Annotated[tuple[str, ...], BeforeValidator(_split)]
# A code set, or any other text that may name a file. Python callers may give a list or a path.
type Codes = Annotated[str, BeforeValidator(_join), Field(min_length=1)]
# A number of factors or groups.
type CountOrAuto = Annotated[int, Field(ge=2)] | Literal["auto"]


class Options(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", validate_by_name=True, allow_inf_nan=False, defer_build=True
    )

    @field_validator("*")
    @classmethod
    def _fits_32_bits(cls, value: object) -> object:
        if isinstance(value, int) and value >= 2**31:
            raise ValueError(f"it should be less than {2**31:,}")
        return value

    @classmethod
    def check(cls, values: Mapping[str, Any]) -> Self:
        """Validate what the user gave. A validator's ValueError becomes the message."""
        try:
            return cls.model_validate(dict(values))
        except ValidationError as error:
            raise InputError(cls._explain(error)) from None

    @classmethod
    def _explain(cls, error: ValidationError) -> str:
        problems = error.errors()
        first = problems[0]
        if not first["loc"]:
            return first["msg"].removeprefix("Value error, ")
        name = str(first["loc"][0])
        if first["type"] == "extra_forbidden":
            return f"There is no option {name!r} here.{suggestion(name, cls.model_fields)}"
        wanted = dict.fromkeys(
            problem["msg"].removeprefix("Value error, ").replace("Input should be", "it should be")
            for problem in problems
            if problem["loc"][:1] == first["loc"][:1]
        )
        return f"{flag(name)} cannot be {first['input']!r:.80}: {', or '.join(wanted).rstrip('.')}."

    def shared_with(self, other: type[Options]) -> dict[str, Any]:
        """The options that the user set here and that `other` has too."""
        return {name: getattr(self, name) for name in self.model_fields_set if name in other.model_fields}
