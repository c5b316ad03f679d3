"""Finds the provider that `env.kind` names, and opens its environment."""

import inspect
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from sparring.envs.agent import AgentProvider
from sparring.envs.bfcl.provider import BfclProvider
from sparring.envs.declared import DeclaredEnv, read_tools
from sparring.envs.env import Env, EnvFactory
from sparring.envs.finance.provider import FinanceProvider, TatQaProvider
from sparring.envs.games.providers import AlfWorldProvider, WebShopProvider
from sparring.envs.guard import Guard
from sparring.envs.multiwoz.provider import MultiWozProvider
from sparring.envs.openenv import OpenEnvProvider
from sparring.envs.provider import EnvProvider
from sparring.envs.recordings import Recordings
from sparring.envs.search.provider import SearchProvider
from sparring.envs.settings import SERVER_KINDS, EnvSettings
from sparring.envs.toolbox import Toolbox, ToolSource
from sparring.errors import InputError, missing_extra
from sparring.settings import keys_for
from sparring.usercode import load_object, load_plugin, split_reference


class ToolsProvider(EnvProvider):
    """The user's own tools: a toolbox, a file of schemas, an `Env` subclass or a server."""

    def open(self, tools: ToolSource | None) -> EnvFactory:
        env = self.settings
        if tools is None and env.kind == "openapi":
            from sparring.envs.openapi_env import RestApi

            return RestApi(env)
        if tools is None and env.kind == "mcp":
            if find_spec("mcp") is None:
                raise missing_extra("An MCP server", "mcp")
            from sparring.envs.mcp_env import McpServers

            return McpServers(env)
        if tools is None and env.kind != "toolbox":
            tools = load_plugin(env.kind, "env.kind")
        if tools is None:
            if env.tools is None:
                raise InputError(
                    "'env.tools' is missing. Set it to 'file.py:Class', or pass tools= from Python."
                )
            if env.tools.endswith(".json"):
                return partial(DeclaredEnv, read_tools(Path(env.tools)))
            tools = load_object(env.tools, "env.tools")
        if isinstance(tools, type) and issubclass(tools, Env):
            if inspect.isabstract(tools):
                raise InputError(f"{tools.__name__} is incomplete. Define its 'start' and 'call'.")
            return tools
        return Toolbox(tools)


PROVIDERS: dict[str, type[EnvProvider]] = {
    **dict.fromkeys(("toolbox", *SERVER_KINDS), ToolsProvider),
    "agent": AgentProvider,
    "openenv": OpenEnvProvider,
    "bfcl": BfclProvider,
    "finance": FinanceProvider,
    "tatqa": TatQaProvider,
    "search": SearchProvider,
    "alfworld": AlfWorldProvider,
    "webshop": WebShopProvider,
    "multiwoz": MultiWozProvider,
}


def provider_class(kind: str) -> type[EnvProvider]:
    """The provider of a built-in kind, or the one that "file.py:Class" names."""
    named = load_plugin(kind, "env.kind") if split_reference(kind)[1] else PROVIDERS.get(kind)
    if not (isinstance(named, type) and issubclass(named, Env | EnvProvider)):
        raise InputError(
            f"'env.kind' is '{kind}'. Set it to {', '.join(map(repr, PROVIDERS))}, or "
            "'file.py:Class' for a subclass of sparring.Env or sparring.EnvProvider."
        )
    return named if issubclass(named, EnvProvider) else ToolsProvider


def provider_of(settings: EnvSettings) -> EnvProvider:
    """Make the provider. That reads no file and starts nothing."""
    return provider_class(settings.kind)(settings)


def env_factory(
    provider: EnvProvider,
    tools: ToolSource | None = None,
    recordings: Recordings | None = None,
    *,
    dry: bool = False,
) -> EnvFactory:
    """Open the provider, behind a guard where the settings ask for one.

    A `dry` environment sends no write that might be real, unless it is known to be a sandbox.
    """
    env = provider.settings
    is_server = tools is None and env.kind in SERVER_KINDS
    refuse_contradictions(provider, is_server)
    factory = provider.open(tools)
    is_sandbox = env.sandbox or env.reset_tool or provider.is_sandbox
    dry = dry and not is_sandbox and (is_server or isinstance(factory, Toolbox))
    guarded = env.snapshot_tool or env.stub_writes or env.at_once or dry
    if is_server or guarded or env.writes is not None or env.results != "live":
        return Guard(factory, env, recordings or Recordings(), dry=dry)
    return factory


def refuse_contradictions(provider: EnvProvider, is_server: bool = False) -> None:
    settings = provider.settings
    for key in sorted(keys_for(EnvSettings, "servers") - provider.own_keys):
        if getattr(settings, key) and not is_server:
            raise InputError(f"'env.{key}' is for servers. Set 'env.kind' to 'mcp' or 'openapi'.")
    offline = settings.kind == "openapi" and settings.results == "replay"
    if settings.url and not (settings.sandbox or provider.is_sandbox or offline):
        raise InputError(
            f"{settings.url} would be called thousands of times, with wrong arguments too. "
            "If that can do no harm there, set 'env.sandbox' to true."
        )
    if settings.results == "replay" and not settings.recordings:
        raise InputError("'env.results' is 'replay'. List runs or logs in 'env.recordings'.")
    if settings.results == "live" and settings.recordings and not settings.stub_writes:
        raise InputError("'env.recordings' is unused. Set 'env.results' to 'replay' or 'record'.")
