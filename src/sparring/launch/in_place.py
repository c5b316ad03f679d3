"""What cannot work while the user's own agent has the tools and the loop, and why."""

from sparring.config.schema import Config

_NO_RETURN = "it returns to the middle of an episode, which only your agent could do"
_NO_CALLS = "it needs reference calls, and your agent's tasks have none"
_OWN_TOOLS = "your agent runs its tools itself"
# By key: the values that are refused, or None for any that turns it on, and the reason.
_REFUSED: dict[str, tuple[tuple[str, ...] | None, str]] = {
    "continuation": (None, _NO_RETURN),
    "recovery": (None, _NO_RETURN),
    "distillation": (None, _NO_RETURN),
    "self_imitation": (None, "it rewrites a success, and cannot know your agent's prompt for that"),
    "env_tuning": (None, "it adds hints to failed calls, and " + _OWN_TOOLS),
    "curriculum.authors": (None, "only your agent knows what its tasks mean"),
    "curriculum.offline": (None, "only your agent knows what its tasks mean"),
    "cluster": (None, "your agent's processes run on this machine"),
    "user": (None, "your agent's function holds the conversation, so the user belongs there"),
    "reward.kind": (("decomposed", "evidence"), _NO_CALLS),
    "eval.mode": (("cascade",), "it takes the place of your agent's loop"),
    "env.results": (("record", "replay"), _OWN_TOOLS),
    "env.stub_writes": (None, _OWN_TOOLS),
    "env.snapshot_tool": (None, _OWN_TOOLS),
}


def refuse_what_needs_the_tools(config: Config) -> None:
    """Raise ValueError with the reason."""
    for key, (values, reason) in _REFUSED.items():
        value: object = config
        for name in key.split("."):
            value = value and getattr(value, name)
        if value in values if values else value:
            raise ValueError(f"'{key}' cannot work with your own agent: {reason}. Remove it.")
