"""The answers that the benchmarks' references stand for, and wrong ones like them."""

import json
import re

from sparring.benchmarks.acebench import PHRASES
from sparring.benchmarks.question import Answer, tool_name
from sparring.types import Call


def api_bank(question):
    expected = question.expected
    return Answer(calls=[Call(name=expected["name"], arguments=expected["parameters"])])


def acebench(question):
    expected = question.expected
    if phrase := PHRASES.get(question.category):
        named = expected.items() if isinstance(expected, dict) else []
        words = [f"{', '.join(map(str, values))} for {tool_name(name)}" for name, values in named]
        return Answer(text=" ".join([phrase, *words]))
    offered = {tool.name for tool in question.tools}
    calls = [
        Call(name=name if name in offered else re.sub(r"_\d+$", "", name), arguments=arguments)
        for published, arguments in (
            expected[0] if isinstance(expected, list) else expected
        ).items()
        for name in [tool_name(published)]
    ]
    return Answer(calls=calls)


def bfcl(question):
    if isinstance(question.expected, bool):
        return Answer(calls=[Call(name="any")] * question.expected)
    calls = []
    for [(name, choices)] in (one.items() for one in question.expected):
        [tool] = [tool for tool in question.tools if tool.name == tool_name(name)][:1]
        fields, required = tool.parameters["properties"], tool.parameters.get("required", [])
        arguments = _chosen({k: v for k, v in choices.items() if "" not in v or k in required})
        if question.category.startswith("simple_java"):
            kinds = {key: field["description"].rpartition(": ")[2] for key, field in fields.items()}
            spell = _java if question.category == "simple_java" else _javascript
            arguments = {key: spell(value, kinds.get(key, "")) for key, value in arguments.items()}
        calls.append(Call(name=tool.name, arguments=arguments))
    return Answer(calls=calls)


def _chosen(value):
    """In BFCL's references, each key of a dictionary has a list of the values that it may take."""
    if isinstance(value, list):
        return [_chosen(item) for item in value]
    if not isinstance(value, dict):
        return value
    given = {
        k: [o for o in v if o != ""] or v if isinstance(v, list) else [v] for k, v in value.items()
    }
    return {key: _chosen(options[0]) for key, options in given.items() if options}


def _javascript(value, kind):
    return value if isinstance(value, str) else json.dumps(value)


def _java(value, kind):
    if isinstance(value, dict):
        entries = " ".join(f"put({json.dumps(k)}, {json.dumps(v)});" for k, v in value.items())
        return f"new HashMap<String, Object>() {{{{ {entries} }}}}"
    if isinstance(value, list):
        kind, _, inner = kind.rstrip(">").partition("<")
        if kind == "Array":
            return f"new T[]{{{', '.join(_java(item, inner) for item in value)}}}"
        items = (json.dumps(one) if isinstance(one, str) else _java(one, inner) for one in value)
        return f"new ArrayList<>(Arrays.asList({', '.join(items)}))"
    suffix = {"long": "L", "float": "f"}.get(kind, "")
    return value if isinstance(value, str) else json.dumps(value) + suffix


def mutations(answer):
    """Each differs from the answer in one way that matters."""
    if not answer.calls:
        yield Answer(text=answer.text, calls=[Call(name="any")])
        return
    first, *others = answer.calls
    yield Answer(calls=others)
    yield Answer(calls=[first, *answer.calls])
    changes = [{"name": "other"}, {"arguments": first.arguments | {"invented": 1}}]
    for key, value in first.arguments.items():
        changes.append({"arguments": first.arguments | {key: _other(value)}})
        changes.append({"arguments": {k: v for k, v in first.arguments.items() if k != key}})
    yield from (Answer(calls=[first.model_copy(update=change), *others]) for change in changes)


def _other(value):
    if isinstance(value, bool):
        return not value
    if isinstance(value, int | float):
        return value + 7919
    if isinstance(value, list):
        return [*value, "zq"]
    return value | {"zq": 1} if isinstance(value, dict) else "zq"
