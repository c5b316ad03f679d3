"""Chat templates of each kind, and calls to write in them."""

from hypothesis import strategies as st

from sparring.types import Call, Tool
from support.models import CHATML

LISTING = "{% for tool in tools or [] %}{{ tool | tojson }}{% endfor %}"
HERMES = LISTING + '<tool_call>\n{"name": ...}\n</tool_call>' + CHATML
LLAMA = LISTING + '{"name": function name, "parameters": ...}' + CHATML
DROPS_REASONING = CHATML.replace("m.content", "m.content.split('</think>')[-1]")
USER_AND_ASSISTANT_ONLY = (
    "{% for m in messages %}{% if m.role != ['user', 'assistant'][loop.index0 % 2] %}"
    "{{ raise_exception('roles must alternate') }}{% endif %}{% endfor %}" + CHATML
)
THINKS = CHATML + "{% if enable_thinking is false %}<think></think>{% endif %}"
REFERRING = Tool(
    name="book",
    description="Book a trip.\nIt is paid at once.",
    parameters={
        "allOf": [{"$ref": "#/$defs/Dated"}],
        "properties": {
            "to": {"$ref": "#/$defs/Place", "description": "Where to."},
            "seat": {"allOf": [{"$ref": "#/$defs/Seat"}], "default": "aisle"},
            "fares": {"type": "object", "additionalProperties": {"type": "number", "minimum": 0}},
            "pair": {"oneOf": [{"prefixItems": [{"type": "integer"}, {}]}, {"type": "null"}]},
        },
        "required": ["to"],
        "$defs": {
            "Dated": {
                "properties": {"on": {"type": "string", "format": "date"}},
                "required": ["on"],
            },
            "Seat": {"enum": ["aisle", "window"], "description": "Where to sit."},
            "Place": {
                "properties": {
                    "city": {"type": "string", "description": "In English."},
                    "via": {"type": "array", "items": {"$ref": "#/$defs/Place"}},
                },
                "required": ["city"],
            },
        },
    },
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e9, 1e9) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)
CALLS = st.builds(
    Call, name=st.just("ping"), arguments=st.dictionaries(st.sampled_from("abc"), VALUES)
)
NESTED = [
    Tool(
        name="order",
        description="Order drinks.",
        parameters={
            "type": "object",
            "properties": {
                "to": {"$ref": "#/$defs/Address"},
                "lines": {"type": "array", "items": {"$ref": "#/$defs/Line"}, "minItems": 1},
                "rush": {"type": "boolean", "default": False},
            },
            "required": ["to", "lines"],
            "$defs": {
                "Address": {
                    "type": "object",
                    "properties": {"zip": {"type": "string", "pattern": "^[0-9]{5}$"}},
                    "required": ["zip"],
                },
                "Line": {
                    "type": "object",
                    "properties": {
                        "item": {"enum": ["tea", "coffee"]},
                        "count": {"type": "integer", "minimum": 1, "maximum": 9},
                        "note": {"anyOf": [{"type": "string", "maxLength": 8}, {"type": "null"}]},
                    },
                    "required": ["item", "count"],
                },
            },
        },
    ),
    Tool(
        name="set-lamp",
        description="Set a lamp.",
        parameters={
            "type": "object",
            "properties": {
                "room": {"type": "string", "minLength": 1},
                "light": {
                    "properties": {
                        "level": {"type": "number", "minimum": 0, "maximum": 1},
                        "rgb": {"type": "array", "items": {"type": "integer"}, "maxItems": 3},
                    },
                },
            },
            "required": ["room", "light"],
        },
    ),
]
