"""BFCL's eight simulators: their tools, and instances that share nothing."""

import json
import re
from functools import cache
from types import ModuleType
from typing import Any

from sparring.envs.bfcl import wheel
from sparring.types import Tool

# Each task has one of the first four. Listing that one first lets tasks share their prompts.
MODULES = {
    "GorillaFileSystem": "gorilla_file_system",
    "TradingBot": "trading_bot",
    "TravelAPI": "travel_booking",
    "VehicleControlAPI": "vehicle_control",
    "MathAPI": "math_api",
    "MessageAPI": "message_api",
    "TicketAPI": "ticket_api",
    "TwitterAPI": "posting_api",
}
_SOURCES = "eval_checker/multi_turn_eval/func_source_code"
_TYPES = {"dict": "object", "float": "number"}
_ENUM = re.compile(r"\[Enum\]: (\[.*\])")


def new_simulator(name: str) -> Any:
    """An instance with modules of its own, since the simulators change their globals."""
    return getattr(_new_module(f"{_SOURCES}/{MODULES[name]}"), name)()


@cache
def tools_of(name: str) -> list[Tool]:
    """A simulator's tools, without the paragraph that all their descriptions begin with."""
    return [
        Tool(
            name=doc["name"],
            description=doc["description"].partition("Tool description: ")[2],
            parameters=_json_schema(doc["parameters"]),
        )
        for doc in wheel.read_lines(f"multi_turn_func_doc/{MODULES[name]}")
    ]


def _json_schema(given: dict[str, Any]) -> dict[str, Any]:
    schema = given | {"type": _TYPES.get(given["type"], given["type"])}
    if "items" in given:
        schema["items"] = _json_schema(given["items"])
    if "properties" in given:
        schema["properties"] = {k: _json_schema(v) for k, v in given["properties"].items()}
    if listed := _ENUM.search(given.get("description", "")):
        schema.get("items", schema)["enum"] = json.loads(listed[1])
    return schema


def _new_module(path: str) -> ModuleType:
    return wheel.run_module(path, _new_module)
