"""A Modelfile for Ollama, whose Go template is worked out from what the chat template renders."""

import json
from collections.abc import Sequence
from itertools import pairwise

from sparring.chat.native import HermesFormat, LlamaFormat
from sparring.chat.openai_format import tool_entry
from sparring.chat.template import ChatTemplate
from sparring.config.schema import Config
from sparring.exporting.jinja import BREAK, beginnings
from sparring.types import Message, Role, Tool

_SYSTEM, _TEXT, _TOOL = "system7351", "text7351", Tool(name="tool7351")
# Each role after each other that it may follow.
_ROLES: list[Role] = ["user", "assistant", "tool", "tool", "assistant", "user", "user"]
_ROLES += ["assistant", "tool", "user"]


def has_modelfile(template: ChatTemplate) -> bool:
    """Ollama reads only calls that are JSON."""
    return isinstance(template.call_format, HermesFormat | LlamaFormat)


def modelfile(file: str, template: ChatTemplate, tools: Sequence[Tool], config: Config) -> str:
    parameters = {
        "temperature": config.eval.temperature,
        "top_k": 0,
        "top_p": 1,
        "repeat_penalty": 1,  # Ollama's own would garble the names that a call repeats
        "num_ctx": config.rollout.max_context_tokens,
        "num_predict": config.rollout.max_reply_tokens,
    }
    lines = [f"FROM ./{file}", *(f"PARAMETER {key} {one}" for key, one in parameters.items())]
    return "\n".join([*lines, f'TEMPLATE """{go_template(template, tools)}"""\n'])


def go_template(template: ChatTemplate, tools: Sequence[Tool]) -> str:
    """Ollama drops much of a schema, so the run's own tools are written into the template."""
    between, endings = _separators(template)
    lines = [
        _disarming("said", template.markup),
        _disarming("own", template.controls),
        '{{- $system := "" }}{{ $last := "" }}',
        '{{- with index .Messages 0 }}{{ if eq .Role "system" }}{{ $system = .Content }}',
        "{{- end }}{{ end }}",
        "{{- if and $system .Tools }}" + _opening(template, tools, has_system=True),
        "{{- else if .Tools }}" + _opening(template, tools, has_system=False),
        "{{- else if $system }}" + _opening(template, None, has_system=True),
        "{{- else }}" + _opening(template, None, has_system=False),
        "{{- end }}",
        '{{- range $i, $_ := .Messages }}{{ if or $i (ne .Role "system") }}',
        '{{- $role := .Role }}{{ if eq $role "system" }}{{ $role = "user" }}{{ end }}',
        *(
            _if(f'and (eq $last "{last}") (eq $role "{role}")', _text(text))
            for (last, role), text in between.items()
        ),
        '{{- if eq $role "assistant" }}{{ template "own" .Content }}',
        '{{- else }}{{ template "said" .Content }}{{ end }}',
        _calls(template),
        "{{- $last = $role }}{{ end }}{{ end }}",
        *(_if(f'eq $last "{role}"', _text(text)) for role, text in endings.items()),
    ]
    return "\n".join(lines)


def _separators(template: ChatTemplate) -> tuple[dict[tuple[Role, Role], str], dict[Role, str]]:
    """What stands between messages of two roles, and between the last one and the reply."""

    def pieces(roles: Sequence[Role]) -> list[str]:
        return template.render([Message(role, _TEXT) for role in roles], []).split(_TEXT)

    # A short conversation for each pair, since a template may show only the last few messages.
    between = {
        pair: pieces([*_ROLES[: place + 2], "user"])[-3]
        for place, pair in enumerate(pairwise(_ROLES))
    }
    return between, {"user": pieces(_ROLES[:1])[-1], "tool": pieces(_ROLES[:3])[-1]}


def _opening(template: ChatTemplate, tools: Sequence[Tool] | None, *, has_system: bool) -> str:
    """All before the user's first words."""

    def rendered(*listed: Tool) -> str:
        messages = [Message("system", _SYSTEM)] * has_system + [Message("user", _TEXT)]
        return template.render(messages, listed).partition(_TEXT)[0]

    def with_system(text: str) -> str:
        return '{{- template "own" $system }}'.join(map(_text, text.split(_SYSTEM)))

    if tools is None:
        return with_system(rendered())
    one, probe = rendered(_TOOL), tool_entry(_TOOL)
    line = template.list_tools([_TOOL]).rpartition("\n")[2]
    entry = next(s for s in (json.dumps(probe), json.dumps(probe, indent=4), line) if s in one)
    before, _, after = one.partition(entry)
    known = "".join(
        f"{{{{- if and (eq .Function.Name {_quoted(tool.name)}) "
        f"(eq .Function.Description {_quoted(tool.description)}) }}}}"
        f"{_text(rendered(tool).removeprefix(before).removesuffix(after))}{{{{ $new = false }}}}"
        "{{ end }}\n"
        for tool in tools
    )
    separator = _if("$i", _text(rendered(_TOOL, _TOOL).split(entry)[1]))
    listing = f"{separator}{{{{ $new := true }}}}\n{known}{_if('$new', '{{ json . }}')}"
    each = f"{{{{- range $i, $_ := .Tools }}}}{listing}{{{{ end }}}}"
    return with_system(before) + each + with_system(after)


def _calls(template: ChatTemplate) -> str:
    """Ollama takes the first bare text under `if .ToolCalls` for the mark of a call."""
    if isinstance(template.call_format, LlamaFormat):
        head, key, tail, separator = '{"name": ', "parameters", "}}", "; "
    else:
        head, key = "<tool_call>" + '{{ "\\n{\\"name\\": " }}', "arguments"
        tail, separator = "}}\n</tool_call>", "\n"
    arguments = (
        '{{ $comma := "" }}{{ range $key, $value := .Function.Arguments }}'
        '{{ $comma }}{{ json $key }}: {{ json $value }}{{ $comma = ", " }}{{ end }}'
    )
    middle = "{{ json .Function.Name }}" + _text(f', "{key}": {{') + arguments
    is_not_last = _if("gt (len (slice $calls $n)) 1", _text(separator))
    return (
        "{{- $calls := .ToolCalls }}"
        + _if("and .Content $calls", _text("\n"))
        + "{{ if .ToolCalls }}{{ range $n, $_ := $calls }}"
        + (head + middle + _text(tail) + is_not_last)
        + "{{ end }}{{ end }}"
    )


def _disarming(name: str, tags: Sequence[str]) -> str:
    """A template that copies text with its tags broken up, by the byte: Go's have no `replace`."""
    texts = beginnings(tags)
    sizes = [len(text.encode()) for text in texts]
    tests = " ".join(
        f"(and (ge (len $rest) {size}) (eq (slice $rest 0 {size}) {_quoted(text)}))"
        for text, size in zip(texts, sizes, strict=True)
        if text[0].isascii()
    )
    firsts = " ".join(sorted({_quoted(text[0]) for text in texts}))
    return (
        f'{{{{- define "{name}" }}}}{{{{ $text := . }}}}{{{{ range $i := len $text }}}}'
        "{{ $rest := slice $text $i }}{{ slice $rest 0 1 }}"
        + _if(f'and (eq (slice $rest 0 1) "" {firsts}) (or false {tests})', _text(BREAK))
        + "{{ end }}{{ end }}"
    )


def _if(condition: str, body: str) -> str:
    return f"{{{{- if {condition} }}}}{body}{{{{ end }}}}"


def _text(text: str) -> str:
    """Text as a string literal, so that nothing in a prompt is read as a template."""
    return f"{{{{- {_quoted(text)} }}}}"


def _quoted(text: str) -> str:
    """Ollama drops the characters of a Modelfile that do not print, so those are escaped."""
    quoted = json.dumps(text.replace("\ufdd0", BREAK), ensure_ascii=False)
    return "".join(one if one.isprintable() else f"\\U{ord(one):08x}" for one in quoted)
