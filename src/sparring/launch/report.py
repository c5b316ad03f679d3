"""Writes the report, with the methods' panels. It never runs the user's code."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from sparring.config.files import read_toml
from sparring.launch.registry import METHODS, PluginSettings
from sparring.reporting.page import write_page
from sparring.runs.files import read_json, write_json
from sparring.runs.folder import RunFolder
from sparring.training.method import Method, returned


def write_report(runs: Sequence[RunFolder], path: Path) -> None:
    """Write one offline page about the runs."""
    write_page(runs, path, _panels_of)


def refresh_report(run: RunFolder, methods: Sequence[Method]) -> None:
    """Write a run's own report, and store the panels of the user's methods for later ones."""
    if own := [method for method in methods if isinstance(method.options, PluginSettings)]:
        found = (returned(method, "panels", method.panels(run), Iterable) for method in own)
        panels = [asdict(panel) for each in found for panel in each]
        write_json(run.panels_file, {"panels": panels})
    write_report([run], run.report_file)


def _panels_of(run: RunFolder) -> list[dict[str, Any]]:
    tables = read_toml(run.config_file)
    built_in = [p for name, kind in METHODS.items() if name in tables for p in kind.panels(run)]
    stored = read_json(run.panels_file)["panels"] if run.panels_file.exists() else []
    return [*map(asdict, built_in), *stored]
