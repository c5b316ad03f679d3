"""Writes a run's final model as a standard Hugging Face folder, or as a GGUF file."""

import copy
import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jinja2
import yaml
from safetensors import SafetensorError

from sparring.chat.openai_format import ToolEntry
from sparring.chat.template import ChatTemplate
from sparring.config.schema import Config
from sparring.engine import loading
from sparring.engine.tuning import load_merged
from sparring.errors import InputError, SparringError
from sparring.exporting.gguf_file import QUANTS, require_convertible, write_gguf
from sparring.exporting.jinja import TEMPLATES, standalone_template
from sparring.exporting.modelfile import has_modelfile, modelfile
from sparring.exporting.runtimes import GGUF_FILE, MODELFILE
from sparring.launch.registry import make_advisor, read_config
from sparring.model_errors import without_progress_bars
from sparring.prepare.models import load_template, weights_of
from sparring.runs.files import read_json, write_json
from sparring.runs.folder import RunFolder
from sparring.serving.deployment import SETTINGS_FILE
from sparring.types import Call

_PARSERS = {
    "compact": "pythonic",
    "hermes-compact": "hermes",
    "hermes": "hermes",
    "llama": "llama3_json",
}
_STAGES = {"base": "Untrained", "sft": "After the warm start", "final": "This model"}


def export(run: RunFolder, folder: Path, *, adapter: bool, quant: str | None) -> dict[str, Any]:
    """Write the model, with a `quant` as GGUF. The folder appears whole or not at all."""
    if folder.is_file() or any(folder.glob("*")):
        raise InputError(f"{folder} is not an empty folder. Choose another.")
    config, weights = read_config(run.config_file, {}, user_code=False), weights_of(str(run.path))
    advisor = make_advisor(config, weights, own_bank=True)
    if adapter and not loading.has_adapter(weights):
        raise InputError(f"{run.path} trained all weights, so it has no adapter. Drop --adapter.")
    tokenizer, template = load_template(weights, config.chat)
    if quant is not None:
        if quant not in QUANTS:
            raise InputError(f"--quant is '{quant}'. Choose one of {', '.join(QUANTS)}.")
        require_convertible(loading.load_skeleton(weights).config, tokenizer)
    # From a copy, since `template` goes on rendering with the model's own.
    tokenizer = copy.deepcopy(tokenizer)
    tokenizer.chat_template = standalone_template(tokenizer, template)
    listed = read_json(run.tools_file)["tools"] if run.tools_file.exists() else None
    with _appearing_whole(folder) as partial:
        if quant:
            _write_gguf(weights, partial, config, tokenizer, template, quant, listed or [])
        else:
            _write_weights(weights, partial, config, adapter)
            _write_sampling(partial, config, template)
            tokenizer.save_pretrained(partial)
            settings = advisor.export(partial) | _serving_settings(config, template)
            write_json(partial / SETTINGS_FILE, settings)
        if listed is not None:
            text = json.dumps(listed, indent=2) + "\n"
            (partial / "tools.json").write_text(text, encoding="utf-8")
        facts = {"name": folder.absolute().name, "adapter": adapter, "quant": quant}
        card = _model_card(run, config, template, facts | {"tips": advisor.card})
        (partial / "README.md").write_text(card, encoding="utf-8")
    parser = _PARSERS.get(template.call_format.name)
    return {"folder": str(folder), "adapter": adapter, "quant": quant, "tool_call_parser": parser}


@contextmanager
def _appearing_whole(folder: Path) -> Iterator[Path]:
    try:
        folder.absolute().parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.absolute().parent) as scratch:
            (partial := Path(scratch, "model")).mkdir()
            yield partial
            if folder.is_dir():
                folder.rmdir()
            partial.rename(folder)
    except (OSError, SafetensorError) as error:
        raise SparringError(f"cannot write {folder} ({error}). The run is untouched.") from None


def _write_gguf(
    weights: str,
    folder: Path,
    config: Config,
    tokenizer: Any,
    template: ChatTemplate,
    quant: str,
    listed: list[Any],
) -> None:
    with without_progress_bars():
        model = load_merged(weights, four_bit=config.engine.tuning == "qlora")
    write_gguf(folder / GGUF_FILE, model, tokenizer, template, quant, config.eval.temperature)
    if has_modelfile(template):
        tools = [ToolEntry.model_validate(entry).tool for entry in listed]
        text = modelfile(GGUF_FILE, template, tools, config)
        (folder / MODELFILE).write_text(text, encoding="utf-8", newline="\n")


def _write_weights(weights: str, folder: Path, config: Config, adapter: bool) -> None:
    if adapter:
        for name in ("adapter_config.json", "adapter_model.safetensors"):
            shutil.copyfile(Path(weights, name), folder / name)
    else:
        with without_progress_bars():
            load_merged(weights, four_bit=config.engine.tuning == "qlora").save_pretrained(folder)


def _write_sampling(folder: Path, config: Config, template: ChatTemplate) -> None:
    """Write the sampling settings that the run was scored with, overriding every default."""
    # Not through transformers, which refuses to save the temperature of 0 that vLLM needs.
    settings = {
        "eos_token_id": sorted(template.stop_ids),
        "pad_token_id": template.end_of_turn,
        "do_sample": config.eval.temperature > 0,
        "temperature": config.eval.temperature,
        "top_k": 0,
        "top_p": 1.0,
        "repetition_penalty": 1.0,
        "max_new_tokens": config.rollout.max_reply_tokens,
    }
    text = json.dumps(settings, indent=2) + "\n"
    (folder / "generation_config.json").write_text(text, encoding="utf-8")


def _serving_settings(config: Config, template: ChatTemplate) -> dict[str, Any]:
    return {
        "chat": config.chat.model_dump(exclude_none=True) | {"format": template.call_format.name},
        "rollout": config.rollout.model_dump(include={"max_reply_tokens", "max_context_tokens"}),
        "env": {"redact": config.env.redact},
    }


def _model_card(
    run: RunFolder, config: Config, template: ChatTemplate, facts: dict[str, Any]
) -> str:
    summary, adapter = run.summary(), facts["adapter"]
    on_the_hub = not Path(config.model).is_absolute()
    front = {
        "library_name": "gguf" if facts["quant"] else "peft" if adapter else "transformers",
        "pipeline_tag": "text-generation",
        "tags": ["sparring", "grpo", "tool-use"],
    } | ({"base_model": config.model} if on_the_hub else {})
    stages = [stage for stage in _STAGES if config.sft or stage != "sft"]
    cards = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES), trim_blocks=True, keep_trailing_newline=True
    )
    return cards.get_template("card.md").render(
        facts,
        has_modelfile=has_modelfile(template),
        front_matter=yaml.safe_dump(front).strip(),
        base=config.model if on_the_hub else "a local model",
        version=version("sparring"),
        steps=run.checkpoints.state().step or 0,
        warm_start=config.sft is not None,
        scores=summary and {_STAGES[stage]: summary["eval"][stage] for stage in stages},
        held_out=summary and summary["held_out"],
        parser=_PARSERS.get(template.call_format.name),
        example=template.call_format.write([Call(name="tool", arguments={"name": "value"})]),
        four_bit=adapter and config.engine.tuning == "qlora",
        reply_tokens=config.rollout.max_reply_tokens,
        has_tools=run.tools_file.exists(),
    )
