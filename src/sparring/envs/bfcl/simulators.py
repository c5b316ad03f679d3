"""BFCL's eight simulators: their tools, and instances that share nothing."""

import builtins
import json
import re
from functools import cache
from types import CodeType, ModuleType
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
_TYPES = {"dict": "object", "float": "number"}
_ENUM = re.compile(r"\[Enum\]: (\[.*\])")


def new_simulator(name: str) -> Any:
    """An instance with modules of its own, since the simulators change their globals."""
    return getattr(_new_module(MODULES[name]), name)()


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


def _new_module(name: str) -> ModuleType:
    def import_anew(wanted: str, *details: Any) -> ModuleType:
        if wanted.startswith("bfcl_eval."):
            return _new_module(wanted.rpartition(".")[2])
        return __import__(wanted, *details)

    module = ModuleType(name)
    vars(module)["__builtins__"] = vars(builtins) | {"__import__": import_anew}
    exec(_compiled(name), vars(module))
    return module


@cache
def _compiled(name: str) -> CodeType:
    path = f"eval_checker/multi_turn_eval/func_source_code/{name}.py"
    return compile(wheel.read(path), f"bfcl_eval/{path}", "exec")
