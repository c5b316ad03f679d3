"""Finds what a Python tool can touch, by inspecting its code without running it."""

import ast
import dis
import inspect
import sqlite3
import sys
import textwrap
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from enum import Enum, auto
from functools import cache, partial
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

from sparring.envs import databases
from sparring.envs.snapshots import snapshot
from sparring.jsontext import MAX_NESTING

Place = tuple[int, str]  # the id of what holds a value, and its name there
_OUTWARD = {"os", "posix", "nt", "io", "pathlib", "shutil", "tempfile", "shelve", "dbm"}
_OUTWARD |= {"socket", "ssl", "http", "urllib", "smtplib", "imaplib", "ftplib", "xmlrpc", "mailbox"}
_OUTWARD |= {"subprocess", "multiprocessing", "webbrowser", "ctypes", "zipfile", "gzip", "tarfile"}
_OUTWARD_CALLS = {"connect", "open_connection", "create_subprocess_exec", "create_subprocess_shell"}
_INWARD = {"numpy", "scipy", "pandas", "pydantic", "pydantic_core", "regex", "dateutil", "attrs"}
# Their objects hold nothing that a user would call state.
_MACHINERY = {"thread", "threading", "asyncio", "logging", "re", "random", "itertools", "typing"}


class _Origin(Enum):
    OWN = auto()
    INWARD = auto()
    MACHINERY = auto()
    OUTWARD = auto()


class Reach:
    """The values that a function refers to, directly or through the user's helpers.

    Each attribute name is looked up on all of the user's objects, so this overestimates.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.values: dict[Place, object] = {}
        self.goes_out = False  # through a library, to files, processes or the network
        self.shares_objects = False  # that may be tied to one event loop
        self._package = _package(getattr(function, "__module__", None))
        self._owner = getattr(function, "__self__", None)
        self._holders = [] if self._owner is None else [self._owner]
        self._attributes: set[str] = set()
        self._followed: dict[int, object] = {}
        self._meet(function, None)
        looked_up: set[Place] = set()
        while due := [
            (holder, name)
            for holder in self._holders
            for name in sorted(self._attributes)
            if (id(holder), name) not in looked_up
        ]:
            for holder, name in due:
                looked_up.add(place := (id(holder), name))
                self._look_up(holder, name, place)

    def unseen(self, place: Place, *, is_shown: bool) -> list[object] | None:
        """The parts of a value that the state does not show, or None if it reaches outside."""
        try:
            return list(self._parts(self.values[place], is_shown, ()))
        except (TypeError, sqlite3.Error):
            return None

    def _look_up(self, holder: object, name: str, place: Place) -> None:
        with suppress(AttributeError):
            value = inspect.getattr_static(holder, name)
            if inspect.ismemberdescriptor(value):  # a slot
                value = getattr(holder, name)
            is_held = holder is self._owner or isinstance(holder, ModuleType | type)
            own = holder is self._owner and name in getattr(holder, "__dict__", ())
            self._meet(value, place if is_held else None, is_shared=is_held and not own)

    def _meet(self, value: Any, place: Place | None, *, is_shared: bool = False) -> None:
        if isinstance(value, property | partial):
            value = value.fget if isinstance(value, property) else value.func
        value = getattr(value, "__func__", value) if inspect.isroutine(value) else value
        is_code = isinstance(value, ModuleType | type) or inspect.isroutine(value)
        origin = self._origin(value if is_code else type(value))
        if place and not is_code and value is not self._owner:
            self.values[place] = value
            is_tied = origin == _Origin.OUTWARD or type(value).__module__.startswith("asyncio")
            self.shares_objects |= is_tied or (is_shared and origin == _Origin.OWN)
        if id(value) in self._followed:
            return
        self._followed[id(value)] = value
        if is_code and (wrapped := getattr(value, "__wrapped__", None)):
            self._meet(wrapped, None)
        elif is_code:
            self.goes_out |= origin == _Origin.OUTWARD
        if origin == _Origin.OWN and isinstance(value, FunctionType):
            self._follow(value)
        elif origin == _Origin.OWN:
            self._holders.append(value)
            self._attributes |= {"__call__", "__enter__", "__aenter__"}
            if isinstance(value, type):
                self._meet(vars(value).get("__init__"), None)

    def _follow(self, function: FunctionType) -> None:
        space = function.__globals__
        for operation, name in _names(function.__code__):
            if operation == "IMPORT_NAME":
                self._meet(sys.modules.get(name) or ModuleType(name), None)
            elif "GLOBAL" in operation:
                self.shares_objects |= operation == "STORE_GLOBAL"
                value = space.get(name, open if name == "open" else None)
                self._meet(value, (id(space), name) if name in space else None, is_shared=True)
            else:
                self._attributes.add(name)
                self.goes_out |= name in _OUTWARD_CALLS
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # it is not filled yet
                self._meet(cell.cell_contents, (id(cell), ""), is_shared=True)

    def _parts(self, value: Any, is_shown: bool, path: tuple[object, ...]) -> Iterator[object]:
        origin = self._origin(type(value))
        connection = databases.connection_of(value)
        on_disk = connection and databases.is_on_disk(connection)
        is_own = origin == _Origin.OWN and not isinstance(value, Enum)
        if on_disk or origin == _Origin.OUTWARD or len(path) > MAX_NESTING:
            raise TypeError
        if isinstance(value, Mapping | list | tuple | deque):
            yield from [] if is_shown else [(path, len(value))]
            for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
                yield from self._parts(item, is_shown, (*path, key))
        elif isinstance(value, Iterator) and not connection:
            return  # looking at it would use it up
        elif is_own or type(value) is SimpleNamespace:
            for name in [*getattr(value, "__dict__", ()), *getattr(value, "__slots__", ())]:
                is_public = is_shown and not name.startswith("_")
                yield from self._parts(getattr(value, name, None), is_public, (*path, name))
        elif not (is_shown or origin == _Origin.MACHINERY or callable(value)):
            yield path, snapshot(value)

    def _origin(self, code: object) -> _Origin:
        module = code.__name__ if isinstance(code, ModuleType) else getattr(code, "__module__", "")
        return _origin_of(module or "builtins", self._package)


def only_acknowledges(function: Callable[..., Any]) -> bool:
    """Whether a function returns only a constant or its own arguments, and so is no read."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    return code is not None and _only_acknowledges(code)


@cache
def _only_acknowledges(code: CodeType) -> bool:
    try:
        nodes = list(ast.walk(ast.parse(textwrap.dedent(inspect.getsource(code)))))
    except (OSError, SyntaxError):
        return False
    given = [n.value for n in nodes if isinstance(n, ast.Return | ast.Yield) and n.value]
    names = {n.id for value in given for n in ast.walk(value) if isinstance(n, ast.Name)}
    arguments = set(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])
    return len(set(map(ast.dump, given))) < 2 and names <= arguments - {"self", "cls"}


@cache
def _origin_of(module: str, own: str) -> _Origin:
    package = _package(module)
    if package == own:
        return _Origin.OWN
    if package in sys.stdlib_module_names or package in _INWARD:
        if package.lstrip("_") in _OUTWARD and module != "urllib.parse":
            return _Origin.OUTWARD
        return _Origin.MACHINERY if package.lstrip("_") in _MACHINERY else _Origin.INWARD
    file = getattr(sys.modules.get(module), "__file__", None)
    return _Origin.OWN if file and "-packages" not in file else _Origin.OUTWARD


@cache
def _names(code: CodeType) -> tuple[tuple[str, str], ...]:
    own = [(i.opname, i.argval) for i in dis.get_instructions(code) if i.opcode in dis.hasname]
    inner = [_names(constant) for constant in code.co_consts if isinstance(constant, CodeType)]
    return tuple(dict.fromkeys([*own, *(pair for pairs in inner for pair in pairs)]))


def _package(module: str | None) -> str:
    return (module or "").partition(".")[0]
