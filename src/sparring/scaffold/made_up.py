"""Values for a parameter that the tools' own data does not suggest any for."""

import random
import re
from collections.abc import Iterable
from typing import Any

from jsonschema import Draft202012Validator
from referencing import Registry

from sparring.types import Schema

_COUNT = 12
_KINDS = {  # Faker's providers, by the words of a parameter's name or format
    "e.?mail": "email",
    "phone": "phone_number",
    "date.?time": "iso8601",
    "date|day": "date",
    "time": "time",
    "city|town|destination|origin|location": "city",
    "country": "country",
    "address": "street_address",
    "name|user|member|customer|guest|person|owner|patient": "first_name",
    "text|note|message|comment|body|reason|description": "sentence",
}


def made_up(name: str, schema: Schema, rng: random.Random) -> list[Any]:
    """The schema's own choices or examples, or else values of the kind that the name suggests."""
    from faker import Faker

    if listed := schema.get("enum") or schema.get("examples"):
        return list(listed)
    words = f"{schema.get('format', '')} {name}".lower()
    kind = next((kind for pattern, kind in _KINDS.items() if re.search(pattern, words)), "word")
    faker = Faker()
    faker.seed_instance(rng.getrandbits(32))
    low = int(schema.get("minimum", 1))
    texts = [str(getattr(faker, kind)()) for _ in range(_COUNT)]
    numbers = typed(range(low, low + _COUNT), schema) if not typed(["a"], schema) else []
    return numbers or typed([*texts, True, False], schema)


def typed(values: Iterable[Any], schema: Schema) -> list[Any]:
    """Those that fit the schema. A key such as "17" may stand for a number."""
    validator = Draft202012Validator(schema, registry=Registry())
    spellings = ([one, int(one)] if str(one).isdecimal() else [one] for one in values)
    fitting = (next(filter(validator.is_valid, either), None) for either in spellings)
    return [one for one in fitting if one is not None]
