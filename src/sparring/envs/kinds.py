"""Builds the environment that `[env]` names."""

import inspect

from sparring.envs.env import Env, EnvFactory
from sparring.envs.settings import EnvSettings
from sparring.envs.toolbox import Toolbox, ToolSource
from sparring.errors import InputError
from sparring.usercode import load_object, split_reference


def env_factory(settings: EnvSettings, tools: ToolSource | None = None) -> EnvFactory:
    """What builds each episode's environment. `tools` takes the place of the setting."""
    if tools is None and settings.kind != "toolbox":
        named = split_reference(settings.kind)[1]
        tools = load_object(settings.kind, "env.kind") if named else None
        if not (isinstance(tools, type) and issubclass(tools, Env)):
            raise InputError(
                f"'env.kind' is '{settings.kind}'. Set it to 'toolbox', or to 'file.py:Class' "
                "for a subclass of sparring.Env."
            )
    if tools is None:
        if settings.tools is None:
            raise InputError(
                "'env.tools' is missing. Set it to 'file.py:Class', or pass tools= from Python."
            )
        tools = load_object(settings.tools, "env.tools")
    if isinstance(tools, type) and issubclass(tools, Env):
        if inspect.isabstract(tools):
            raise InputError(f"{tools.__name__} is incomplete. Define its 'start' and 'call'.")
        return tools
    return Toolbox(tools)
