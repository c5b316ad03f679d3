"""Tool schemas and argument checks, from type hints and docstrings."""

import inspect
from collections.abc import Callable
from typing import Any, get_type_hints

import docstring_parser
from pydantic import ConfigDict, Field, PydanticUserError, ValidationError, create_model

from sparring.chat.schemas import inlined
from sparring.errors import InputError
from sparring.types import Tool


class BadArguments(ValueError):
    """Arguments that do not fit the signature. The message is for the model."""


class Signature:
    """A function as a tool. `bound` says that its first parameter is `self`."""

    def __init__(self, name: str, function: Callable[..., Any], *, bound: bool = False) -> None:
        doc = docstring_parser.parse(inspect.getdoc(function) or "")
        try:
            fields = _fields(function, bound)
            self._arguments = create_model(name, __config__=ConfigDict(extra="forbid"), **fields)
            schema = self._arguments.model_json_schema()
            schema = inlined(schema, schema)
        except (PydanticUserError, NameError, TypeError, ValueError) as error:
            raise InputError(
                f"tool '{name}': {str(error).partition('. ')[0]}. Hint each parameter with a "
                "type that JSON can hold, or start the name with '_' if it is not a tool."
            ) from None
        for parameter in doc.params:
            if parameter.description and parameter.arg_name in schema["properties"]:
                schema["properties"][parameter.arg_name]["description"] = parameter.description
        del schema["additionalProperties"]
        description = "\n".join(filter(None, [doc.short_description, doc.long_description]))
        self.tool = Tool(name=name, description=description, parameters=schema)

    def convert(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Validate JSON arguments, and convert them to the hinted types."""
        try:
            checked = self._arguments.model_validate(arguments)
        except ValidationError as error:
            faults = [f"{'.'.join(map(str, f['loc']))}: {f['msg']}" for f in error.errors()]
            raise BadArguments("; ".join(faults[:3]) + ".") from None
        fields = self._arguments.model_fields
        return {str(fields[key].alias): getattr(checked, key) for key in checked.model_fields_set}


def _fields(function: Callable[..., Any], bound: bool) -> dict[str, Any]:
    hints = get_type_hints(function, include_extras=True)
    fields = {}
    for index, (name, parameter) in enumerate(inspect.signature(function).parameters.items()):
        if bound and index == 0:
            continue
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise TypeError(f"the parameter '{parameter}' cannot be passed by name")
        if name not in hints:
            raise TypeError(f"the parameter '{name}' has no type hint")
        default = ... if parameter.default is parameter.empty else parameter.default
        # Aliases let a parameter have a name that pydantic reserves, such as `schema` or `copy`.
        fields[f"field_{index}"] = (hints[name], Field(default, alias=name))
    return fields
