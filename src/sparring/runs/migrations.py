"""Settings that an earlier release stored, as this one reads them."""

from typing import Any

# A run stores every key, so one that it lacks came later. These values keep it the run it was.
_ADDED: dict[str, dict[str, object]] = {
    "chat": {"brief_tools": True, "thinking": True, "fallback": "compact"},
    "env": {"set_aside": 0, "hold_out": 0},
}


def migrated(stored: dict[str, Any]) -> dict[str, Any]:
    """Add later keys to a stored `config.toml`, or to an exported folder's `sparring.json`."""
    tables = {name: table for name, table in stored.items() if isinstance(table, dict)}
    return stored | {name: _ADDED[name] | tables[name] for name in tables.keys() & _ADDED}
