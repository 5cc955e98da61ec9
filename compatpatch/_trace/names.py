"""Sees who reads the names that patches add to modules and classes, and who imports the modules that they alias.

A watched module gets a class of its own, with a property for each such name. Its dictionary stays as it is, and its
other names cost nothing.
"""

from __future__ import annotations

import dis
import functools
import sys
from collections.abc import Callable, Iterable, Sequence
from types import CodeType, FrameType, ModuleType
from typing import Any

from ..patches._tracing import lines
from . import members
from .usage import Usage

Getter = Callable[[str], object]


class Names:
    """Also a finder that finds nothing."""

    def __init__(self, usage: Usage) -> None:
        self._usage = usage
        self._classes: dict[ModuleType, type] = {}
        self._members: list[tuple[type, str, object, object]] = []
        self._providers: dict[ModuleType, set[str]] = {}
        self._aliases: dict[str, str] = {}
        self._on_demand: dict[ModuleType, tuple[Getter | None, dict[str, str | None]]] = {}
        """Each module's own `__getattr__`, and the patch that has turned out to serve each name."""

    def can_watch(self, owner: object) -> bool:
        is_plain = type(owner) is ModuleType or type(owner) in self._classes.values()
        return is_plain and self._usage.is_watching

    def watch_name(self, module: ModuleType, name: str, patch_id: str) -> None:
        self._providers.setdefault(module, set()).add(patch_id)
        self._on_read(module, name, functools.partial(self._usage.read, patch_id, f"{module.__name__}.{name}"))

    def watch_member(self, cls: type, name: str, member: object, patch_id: str) -> object:
        """Returns what to set. One that overrides torch's own is used when it is read, but is no new name."""
        is_new = not any(name in vars(base) for base in cls.__mro__)
        title = f"{cls.__name__}.{name}" if is_new else None
        stand_in = members.watched(member, functools.partial(self._usage.read, patch_id, title))
        self._members.append((cls, name, stand_in, member))
        return stand_in

    def watch_getter(self, module: ModuleType, getter: Getter, patch_id: str) -> Getter:
        """Patches chain their `__getattr__`, so the innermost that finds a name is the one that serves it."""
        native, providers = self._on_demand.setdefault(module, (vars(module).get("__getattr__"), {}))

        def __getattr__(name: str) -> object:
            value = getter(name)
            if self._usage.is_watching:
                if name not in providers:
                    providers[name] = None if native and _finds(native, name) else patch_id
                if provider := providers[name]:
                    self._usage.read(provider, f"{module.__name__}.{name}", lines.caller())
            return value

        return __getattr__

    def watch_alias(self, alias: str, patch_id: str) -> None:
        self._aliases[alias] = patch_id
        if self in sys.meta_path:
            sys.meta_path.remove(self)
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> None:
        """Whoever asks, it is a use: no finder hears of the imports after the first."""
        for _, patch_id in self._covering(name):
            self._usage.use(patch_id)
            self._note_import(lines.caller(past_patches=True))

    def watch_imported_aliases(self) -> None:
        """Importing what is in `sys.modules` does no more than read its `__spec__`."""
        for module in [sys.modules[alias] for alias in self._aliases if alias in sys.modules]:
            if self.can_watch(module) and "__spec__" not in vars(type(module)):
                self._on_read(module, "__spec__", self._note_import, past_patches=True)

    def restore(self) -> None:
        for cls, name, stand_in, member in self._members:
            if vars(cls).get(name) is stand_in:
                setattr(cls, name, member)
        for module, cls in self._classes.items():
            if type(module) is cls:
                module.__class__ = ModuleType

    def _covering(self, name: str) -> list[tuple[str, str]]:
        return [entry for entry in list(self._aliases.items()) if f"{name}.".startswith(f"{entry[0]}.")]

    def _note_import(self, reader: FrameType | None) -> None:
        if reader and lines.is_programs(reader):
            for alias, patch_id in self._covering(_module_imported_at(reader.f_code, reader.f_lasti)):
                self._usage.read(patch_id, alias, reader)

    def _on_read(self, module: ModuleType, name: str, note: members.Note, *, past_patches: bool = False) -> None:
        namespace = vars(module)

        def get(_: ModuleType) -> Any:
            if name not in namespace:
                raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
            note(lines.caller(past_patches=past_patches))
            return namespace[name]

        def list_names(_: ModuleType) -> Iterable[str]:
            """Not for `__dict__` too: `inspect.getattr_static` takes a module that shadows it for an empty one."""
            if (reader := lines.caller()) and lines.is_programs(reader):
                for patch_id in list(self._providers.get(module, ())):
                    self._usage.use(patch_id)
            return ModuleType.__dir__(module)

        if module not in self._classes:
            own = {"__slots__": (), "__dir__": list_names}
            module.__class__ = self._classes[module] = type("module", (ModuleType,), own)
        watcher = property(get, lambda _, value: namespace.update({name: value}), lambda _: namespace.pop(name, None))
        setattr(self._classes[module], name, watcher)


def _finds(getter: Getter, name: str) -> bool:
    try:
        getter(name)
    except Exception:
        return False
    return True


@functools.lru_cache(256)
def _module_imported_at(code: CodeType, offset: int) -> str:
    step = next((step for step in dis.get_instructions(code) if step.offset == offset), None)
    return step.argval if step and step.opname == "IMPORT_NAME" else ""
