"""Describes the modules of the package that is installed beside this interpreter, as they are now."""

from __future__ import annotations

import contextlib
import dis
import enum
import functools
import importlib
import inspect
import pkgutil
import sys
from collections.abc import Callable, Iterable, Iterator
from types import FunctionType, ModuleType
from typing import Any

from compatpatch._census.index import BASES, is_read
from compatpatch.patches._census import OPERATORS
from compatpatch.patches._rows.places import peek

from .signatures import of_class, of_function, operators

_MACHINERY = ("_abc_impl", "_pybind11_conduit_v1_")
_REPETITIONS = ("tensortype", "_VariableFunctionsClass")
"""The members of these, and of their instances such as `torch.FloatTensor`, are those of `Tensor` or `torch` again."""


class Survey:
    def __init__(self, package: str) -> None:
        self.package = package
        self.descriptions: dict[str, str] = {}
        self.holders: dict[str, tuple[object, str]] = {}
        """For each place in a module or class: the object that stores it, and the name there."""
        self._homes: dict[int, tuple[str, object]] = {}  # holds the object too, so that its id is not used again

    def import_all(self, names: Iterable[str], *, with_submodules: bool = False) -> None:
        waiting, seen = [name for name in names if self._covers(name)], set()
        while waiting:
            name = waiting.pop()
            if name in seen:
                continue
            seen.add(name)
            try:
                module = importlib.import_module(name)
            except (Exception, SystemExit):
                continue
            if with_submodules and module.__name__ == name:  # below an alias, each file would run a second time
                waiting += filter(is_read, _submodules(module))

    def take(self, guesses: Callable[[str], Iterable[str]], is_wanted: Callable[[str], bool] = bool) -> dict[str, str]:
        """Describe the imported modules. `guesses` gives names to ask one for, since lazy ones cannot be listed."""
        modules = {name: module for name, module in sys.modules.copy().items() if module and self._covers(name)}
        for name, module in sorted(modules.items(), key=lambda item: (item[0] != item[1].__name__, item[0])):
            home = self._home(module, name)
            self.descriptions[name] = "module" if home == name else f"={home}"
        for name, module in sorted(item for item in modules.items() if is_wanted(item[0])):
            for attribute in sorted({*guesses(name), *_lazy_names(module)}) if _is_lazy(module) else ():
                with contextlib.suppress(Exception):
                    self._add(self._home(module, name), module, attribute, getattr(module, attribute))
            if self.descriptions[name] == "module":
                self._add_globals(name, module)
        if OPERATORS.startswith(f"{self.package}."):
            self._add_operators()
        return self.descriptions

    def _add_globals(self, name: str, module: ModuleType) -> None:
        for submodule in _submodules(module):
            self.descriptions.setdefault(submodule, "opaque")
        names = dict(vars(module))
        if type(module) is not ModuleType:  # torch.backends.cudnn has properties, and wraps the real module
            members = {
                key: value.__get__(module) if isinstance(value, FunctionType) else value
                for key, value in vars(type(module)).items()
            }
            names = {**getattr(names.get("m"), "__dict__", {}), **members, **names}
        for setting in names["_config"] if hasattr(type(module), "save_config") else ():
            group, _, member = setting.partition(".")
            self.descriptions[f"{name}:{group}"] = "class" if member else "setting"
            self.descriptions[f"{name}:{setting}"] = "setting"
        for attribute, value in sorted(names.items()):
            submodule = f"{name}.{attribute}"
            if not (_is_special(attribute) or (submodule in self.descriptions and sys.modules.get(submodule) is value)):
                self._add(name, module, attribute, value)

    def _add_operators(self) -> None:
        self.descriptions.pop(OPERATORS.replace(".", ":"), None)
        for namespace, _, name in (qualified.partition("::") for qualified in operators()):
            if not _is_special(name):
                module = f"{OPERATORS}.{namespace}"
                self.descriptions.update({OPERATORS: "module", module: "module", f"{module}:{name}": "value"})

    def _covers(self, module: str) -> bool:
        is_operator = f"{module}.".startswith(f"{OPERATORS}.")
        return module.partition(".")[0] == self.package and is_read(module) and not is_operator

    def _defined_at(self, value: object) -> str | None:
        place = f"{getattr(value, '__module__', None)}:{getattr(value, '__qualname__', None)}"
        is_there = self._covers(place.partition(":")[0]) and place.count(".", place.index(":")) == 0
        return place if is_there and _core(peek(place)) is value else None

    def _home(self, value: object, place: str) -> str:
        """The one place under which an object is described: where it is defined, or else where it was first seen."""
        value = _core(value)
        if id(value) not in self._homes:
            self._homes[id(value)] = self._defined_at(value) or place, value
        return self._homes[id(value)][0]

    def _add(self, owner: str, holder: object, name: str, value: object) -> None:
        place = f"{owner}.{name}" if ":" in owner else f"{owner}:{name}"
        if place in self.descriptions:
            return
        self.holders[place] = holder, name
        self.descriptions[place] = "value"  # ends the recursion of a class that holds itself
        with contextlib.suppress(AttributeError, RuntimeError):  # a proxy, which fails when it is looked at
            if ":" not in owner:
                self.descriptions[place] = self._describe_global(place, value)
            else:
                self.descriptions[place] = self._describe(place, value, is_bound=isinstance(holder, type))

    def _describe_global(self, place: str, value: Any) -> str:
        if isinstance(value, ModuleType):
            return f"={self._homes[id(value)][0]}" if id(value) in self._homes else "foreign"
        if callable(value) and not self._is_own(value) and not self._is_exported(place):
            return "foreign"
        if _is_function(_core(value)) and (home := self._home(value, place)) != place:
            return f"={home}"
        return self._describe(place, value, is_bound=False)

    def _describe(self, place: str, value: Any, is_bound: bool) -> str:
        last = place.replace(":", ".").rpartition(".")[2]
        if isinstance(value, (staticmethod, classmethod)):
            return of_function(value.__func__, isinstance(value, classmethod), last) or "value"
        if _is_function(value) or inspect.isbuiltin(value) or inspect.ismethod(value) or _is_compiled_method(value):
            return of_function(value, is_bound, last) or "value"
        cls = value if isinstance(value, type) else type(value)
        if cls.__name__ in _REPETITIONS or type(value).__name__ in _REPETITIONS:
            return "value"
        if not self._is_own(cls) or isinstance(value, enum.Enum) or not (cls is value or self._defined_at(cls)):
            return "value"
        if (home := self._home(value, place)) != place:
            return f"={home}"
        if cls is value:
            self._add_members(place, cls)
            return "class" + of_class(cls, last)
        for name, held in sorted(getattr(value, "__dict__", {}).items()):
            if inspect.isroutine(held) and not _is_special(name):
                self._add(place, value, name, held)
        return f"@{self._defined_at(cls)}"

    def _is_own(self, value: object) -> bool:
        origin = str(getattr(value, "__module__", None))
        return self._covers(origin) or origin.startswith("compatpatch.")

    def _is_exported(self, place: str) -> bool:
        module, _, name = place.partition(":")
        return name in vars(sys.modules[module]).get("__all__", ())

    def _add_members(self, place: str, cls: type) -> None:
        """The members of a base class that has a place of its own are left to that place."""
        self.holders[f"{place}.__init__"] = cls, "__init__"
        recorded = {base: home for base in cls.__mro__[1:] if (home := self._defined_at(base)) and home != place}
        above = {ancestor for base in recorded for ancestor in base.__mro__[1:]}
        if homes := [home for base, home in recorded.items() if base not in above]:
            self.descriptions[f"{place}.{BASES}"] = ",".join(homes)
        foreign = {name for base in cls.__mro__ if not self._is_own(base) for name in vars(base)}
        for base in (base for base in cls.__mro__ if self._is_own(base) and base not in {*recorded, *above}):
            members = {**dict.fromkeys(_instance_attributes(base)), **vars(base)}
            for name, value in sorted(members.items()):
                is_machinery = issubclass(cls, enum.Enum) and name.startswith("_") and name.endswith("_")
                if not (_is_special(name) or is_machinery or name in foreign or name in _MACHINERY):
                    self._add(place, base, name, value)


def _is_lazy(module: ModuleType) -> bool:
    return "__getattr__" in vars(module)


def _lazy_names(module: ModuleType) -> Iterator[str]:
    """The words that a module's `__getattr__` holds, or finds in the module's tables."""
    code = getattr(vars(module)["__getattr__"], "__code__", None)
    for held in (*code.co_consts, *map(vars(module).get, code.co_names)) if code else ():
        words = held if isinstance(held, (dict, frozenset, list, set, tuple)) else [held]
        yield from (word for word in words if isinstance(word, str) and not _is_special(word))


def _submodules(module: ModuleType) -> list[str]:
    return [found.name for found in pkgutil.iter_modules(vars(module).get("__path__", []), f"{module.__name__}.")]


def _core(value: Any) -> Any:
    """A function without its binding and its wrappers."""
    value = value.__func__ if inspect.ismethod(value) else value
    return inspect.unwrap(value) if isinstance(value, FunctionType) else value


def _is_function(value: object) -> bool:
    return isinstance(value, FunctionType) or hasattr(type(value), "cache_info")


def _is_compiled_method(value: object) -> bool:
    return type(value).__name__ in ("instancemethod", "method_descriptor")


def _is_special(name: str) -> bool:
    return name.startswith("__") or not name.isidentifier()


@functools.cache
def _instance_attributes(cls: type) -> list[str]:
    """The names that a class annotates, or that its methods assign on `self`."""
    names = list(vars(cls).get("__annotations__", ()))
    for member in vars(cls).values():
        code = getattr(inspect.unwrap(member), "__code__", None) if isinstance(member, FunctionType) else None
        if code and dis.opmap["STORE_ATTR"] in code.co_code[::2]:
            loaded = None
            for instruction in dis.get_instructions(code):
                if instruction.opname == "STORE_ATTR" and loaded == "self":
                    names.append(instruction.argval)
                loaded = instruction.argrepr.rpartition(" ")[2]  # Python 3.13 loads two names at once
    return names
