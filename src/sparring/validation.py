"""The base of everything that users write by hand, and readable messages when it is wrong."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
)

from sparring.errors import InputError, suggest

Model = TypeVar("Model", bound=BaseModel)
Files = Annotated[
    list[Path], BeforeValidator(lambda given: [given] if isinstance(given, str | Path) else given)
]


class Checked(BaseModel):
    """Immutable data that rejects unknown keys and non-finite numbers."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_a_switch_as_a_number(cls, value: object, info: ValidationInfo) -> object:
        if isinstance(value, bool):
            annotation = cls.model_fields[info.field_name or ""].annotation
            if {annotation, *get_args(annotation)} & {int, float}:
                raise ValueError("give a number, not true or false.")
        return value


def validate(model: type[Model], data: object, place: str) -> Model:
    """Build `model` from `data`, or raise an InputError about the first fault at `place`."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        # A misspelt key also shows up as a missing one, and the misspelling is the cause.
        fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
    path = fault["loc"]
    key = ".".join(map(str, path))
    if fault["type"] == "extra_forbidden":
        problem = f"unknown key '{key}'. {suggest(str(path[-1]), _keys_at(model, path[:-1]))}"
    elif fault["type"] == "missing":
        problem = f"'{key}' is missing. Add it."
    elif fault["type"] == "value_error":
        problem = fault["msg"].removeprefix("Value error, ")
        problem = f"'{key}': {problem}" if key and not problem.startswith(f"'{key}.") else problem
    else:
        wanted = "Input should be a table" if fault["type"] == "model_type" else fault["msg"]
        problem = f"'{key}' is {fault['input']!r:.60}. {wanted}."
    raise InputError(f"{place}: {problem}")


def _keys_at(model: type[BaseModel], path: tuple[int | str, ...]) -> list[str]:
    for key in path:
        if isinstance(key, str) and key in model.model_fields:
            model = next(_models_in(model.model_fields[key].annotation), model)
    return list(model.model_fields)


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)


def fitted(default: Any, **limits: Any) -> Any:
    """A field that follows from the data and the model unless it is set, starting at `default`."""
    return Field(default=default, json_schema_extra={"fitted": True}, **limits)


def with_unset(settings: Model, **values: Any) -> Model:
    """The settings, with those of these values that the user has not set."""
    unset = {key: value for key, value in values.items() if key not in settings.model_fields_set}
    return settings.model_copy(update=unset)
