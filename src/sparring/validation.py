"""The base of everything that users write by hand, and readable messages when it is wrong."""

from collections.abc import Iterator
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, field_validator

from sparring.errors import InputError, suggest

Model = TypeVar("Model", bound=BaseModel)


class StrictModel(BaseModel):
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

    @classmethod
    def schema_for(cls, table: dict[str, Any]) -> type["StrictModel"]:
        """The class that validates a table. A subclass, where the table names a plug-in."""
        return cls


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
        problem = f"unknown key '{key}'. {suggest(str(path[-1]), _keys_at(model, data, path[:-1]))}"
    elif fault["type"] == "missing":
        problem = f"'{key}' is missing. Add it."
    elif fault["type"] == "value_error":
        problem = fault["msg"].removeprefix("Value error, ")
        problem = f"'{key}': {problem}" if key and not problem.startswith(f"'{key}.") else problem
    else:
        wanted = "Input should be a table" if fault["type"] == "model_type" else fault["msg"]
        problem = f"'{key}' is {fault['input']!r:.60}. {wanted}."
    raise InputError(f"{place}: {problem}")


def parts_of(annotation: Any) -> Iterator[Any]:
    """A type annotation, and every type and marker nested in it."""
    yield annotation
    for argument in get_args(annotation):
        yield from parts_of(argument)


def model_in(annotation: Any) -> type[StrictModel] | None:
    """The model that a field holds, be it optional, in a list or in a dictionary."""
    classes = (part for part in parts_of(annotation) if isinstance(part, type))
    return next((one for one in classes if issubclass(one, StrictModel)), None)


def _keys_at(model: type[BaseModel], data: Any, path: tuple[int | str, ...]) -> list[str]:
    for key in path:
        data = data.get(key) if isinstance(data, dict) else None
        if isinstance(key, str) and key in model.model_fields:
            model = model_in(model.model_fields[key].annotation) or model
        if issubclass(model, StrictModel) and isinstance(data, dict):
            model = model.schema_for(data)
    return list(model.model_fields)
