"""The exported chat template, for transformers, vLLM and llama.cpp alike."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from sparring.chat.signatures import CONSTRAINTS, TYPE_NAMES
from sparring.chat.template import ChatTemplate

TEMPLATES = Path(__file__).with_name("templates")
# Other runtimes tokenise the prompt as one text, so only a real character can break up a tag.
BREAK = "\u200b"


def standalone_template(tokenizer: Any, template: ChatTemplate) -> str:
    """A chat template that does by itself what `ChatTemplate.render` adds to the model's own."""
    facts = {
        "format": template.call_format.name,
        "native": template.native,
        "heading": template.list_tools([]),
        "system": template.system,
        "history": template.history or 0,
        "system_role": template.has_system_role,
        "tool_role": template.has_tool_role,
        "type_names": TYPE_NAMES,
        "constraints": CONSTRAINTS,
        "brief": template.brief_tools,
        "controls": beginnings(template.controls),
        "markup": beginnings(template.markup),
        "break": BREAK,
    }
    own = tokenizer.get_chat_template(tools=[] if template.native else None)
    # JSON is a Jinja literal too, so a system prompt stays text whatever it holds.
    literal = json.dumps(facts, ensure_ascii=False, indent=1)
    names = ["prelude.jinja"] if template.native else ["signatures.jinja", "prelude.jinja"]
    added = "".join((TEMPLATES / name).read_text(encoding="utf-8") for name in names)
    options = "".join(f"{{%- set {k} = {json.dumps(v)} -%}}\n" for k, v in template.options.items())
    return f"{{%- set sparring = {literal} -%}}\n{options}{added}{own}"


def beginnings(tags: Iterable[str]) -> list[str]:
    """The texts to break up, so that none of these tags is left. Hundreds may begin with `<|`."""
    return sorted({"<|" if tag.startswith("<|") else tag for tag in tags if len(tag) > 1})
