"""Reads an OpenAPI file, in JSON or YAML."""

import re
from pathlib import Path
from typing import Any

import yaml

from sparring.errors import InputError, describe
from sparring.jsontext import parse_json
from sparring.textfiles import read_text

_MOST_MB = 32
_MOST_PARTS = 2_000_000  # YAML's aliases can multiply a small document without end
_SCALARS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9]*)",
    "float": r"[-+]?(0|[1-9][0-9]*)?(\.[0-9]+|(?<=[0-9]))([eE][-+]?[0-9]+)?",
    "merge": r"<<",
}


class _Loader(yaml.SafeLoader):
    """YAML as OpenAPI means it: keys are text, and so are `on`, `no`, 12:30, 007 and dates."""

    yaml_implicit_resolvers = {
        None: [(f"tag:yaml.org,2002:{tag}", re.compile(rf"({p})\Z")) for tag, p in _SCALARS.items()]
    }
    yaml_multi_constructors = {"!": lambda *_: None}  # a vendor's own tag

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        self.flatten_mapping(node)
        return {key.value: self.construct_object(value, deep) for key, value in node.value}


def read_document(path: Path) -> dict[str, Any]:
    """Parse the file, without following its references."""
    text = read_text(path, _MOST_MB)
    try:
        if text.lstrip().startswith("{"):
            document = parse_json(text)
        else:
            loader = _Loader(text)
            if root := loader.get_single_node():
                _count_parts(root, {})
            document = root and loader.construct_document(root)
    except (ValueError, TypeError, yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} cannot be read ({describe(error):.200}). Correct it.") from None
    if not isinstance(document, dict) or not str(document.get("openapi")).startswith("3"):
        raise InputError(f"{path} is not OpenAPI 3. Convert a Swagger 2 file first.")
    return document


def _count_parts(node: yaml.Node, counted: dict[int, int]) -> int:
    if id(node) not in counted:
        inside = [] if isinstance(node, yaml.ScalarNode) else node.value
        children = [c for item in inside for c in (item if isinstance(item, tuple) else [item])]
        counted[id(node)] = 1 + sum(_count_parts(child, counted) for child in children)
    if counted[id(node)] > _MOST_PARTS:
        raise ValueError(f"it has over {_MOST_PARTS} parts")
    return counted[id(node)]
