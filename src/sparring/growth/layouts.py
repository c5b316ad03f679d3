"""The same tools as other clients write them, so that an agent leans on no one layout."""

import random
from collections.abc import Sequence
from typing import Any

from sparring.types import Schema, Tool


def relaid(tools: Sequence[Tool], seed: int) -> list[Tool]:
    """The tools with their keys in another order, and what schema generators add or leave out."""
    rng = random.Random(seed)
    has_titles, is_closed, is_sorted, has_stops = (rng.random() < 0.3 for _ in range(4))

    def described(text: str) -> str:
        return text.rstrip(".") + "." * (has_stops and bool(text))

    def laid(name: str, schema: Any) -> Any:
        if not isinstance(schema, dict):
            return schema
        own = schema | ({"title": name.replace("_", " ").title()} if has_titles else {})
        if isinstance(own.get("description"), str):
            own["description"] = described(own["description"])
        return dict(sorted(own.items())) if is_sorted else own

    def parameters(schema: Schema) -> Schema:
        fields = list(schema.get("properties", {}).items())
        fields = rng.sample(fields, len(fields))
        closed = {"additionalProperties": False} if is_closed else {}
        return closed | schema | {"properties": {name: laid(name, one) for name, one in fields}}

    return [
        Tool(name=t.name, description=described(t.description), parameters=parameters(t.parameters))
        for t in tools
    ]
