"""Walks a module's syntax tree in the order in which it runs, and keeps track of what guards each node."""

from __future__ import annotations

import ast
import contextlib
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Union

from .._census.drift import Use
from . import guards
from .scopes import Scope
from .source import Unreadable

MAX_NESTING = 500
_LEAVES = (ast.Constant, ast.expr_context, ast.operator, ast.cmpop, ast.unaryop)

Function = Union[ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda]


class Sighting(NamedTuple):
    line: int
    column: int
    use: Use
    guard: str | None
    at_import: bool
    rewritten: str | None = None


class Context(NamedTuple):
    scope: Scope
    guard: str | None = None
    caught: frozenset[str] = frozenset()
    at_import: bool = True
    """Whether the code runs whenever its module is imported."""
    handles_import_error: bool = False
    tried_from: int = 0
    """The first sighting in the outermost `try` or `suppress` that catches something."""


class Walker:
    """Function bodies wait until the code around them has been read. A node's method has the name of its class."""

    def __init__(self, tree: ast.Module, text: str) -> None:
        self._text = text
        self.aliases: set[tuple[str, tuple[str, ...]]] = set()
        """What each variable has stood for. A star import is under ``*``, and a base class under ``super``."""
        self.sightings: list[Sighting] = []
        self._at = Context(Scope())
        self._depth = 0
        self._lazy_annotations = False
        self._bodies: deque[tuple[Function, Context]] = deque()
        self._block(tree.body)
        while self._bodies:
            function, self._at = self._bodies.popleft()
            self._enter(function)

    def _enter(self, function: Function) -> None:
        self._block([function.body] if isinstance(function, ast.Lambda) else function.body)

    @contextlib.contextmanager
    def _within(
        self, *, guard: str | None = None, caught: Iterable[str] = (), scope: Scope | None = None, is_sure: bool = True
    ) -> Iterator[None]:
        before = self._at
        at_import = before.at_import and is_sure
        guard, caught = before.guard or guard, before.caught.union(caught)
        tried_from = before.tried_from if before.caught else len(self.sightings)
        self._at = Context(scope or before.scope, guard, caught, at_import, before.handles_import_error, tried_from)
        yield
        self._at = before

    def _visit(self, node: ast.AST) -> None:
        if isinstance(node, _LEAVES):
            return
        self._depth += 1
        if self._depth > MAX_NESTING:
            raise Unreadable(f"nested more deeply than the limit of {MAX_NESTING} levels")
        if method := getattr(self, f"_{type(node).__name__}", None):
            method(node)
        else:
            for child in ast.iter_child_nodes(node):
                self._visit(child)
        self._depth -= 1

    def _block(self, nodes: Iterable[ast.AST | None]) -> None:
        before = self._at
        for node in filter(None, nodes):
            self._visit(node)
            if isinstance(node, ast.If) and guards.leaves_early(node) and self._guard_of(node.test) == guards.CHECK:
                self._at = self._at._replace(guard=self._at.guard or guards.CHECK)
        self._at = before

    def _guard_of(self, test: ast.expr) -> str | None:
        return guards.guard_of_condition(test, self._at.scope)

    def _guard_against(self, error: str) -> str | None:
        return self._at.guard or (guards.TRY if error in self._at.caught else None)

    def _If(self, node: ast.If | ast.IfExp) -> None:
        self._visit(node.test)
        guard = self._guard_of(node.test)
        for branch in (node.body, node.orelse):
            with self._within(guard=guard, is_sure=branch is node.body and guards.holds_with_torch(node.test)):
                self._block(branch if isinstance(branch, list) else [branch])
            guard = None if guard == guards.TYPING else guard

    _IfExp = _If

    def _BoolOp(self, node: ast.BoolOp) -> None:
        guard = None
        for value in node.values:
            with self._within(guard=guard, is_sure=value is node.values[0]):
                self._visit(value)
            guard = guard or self._guard_of(value)

    def _Try(self, node: ast.Try) -> None:
        caught, seen = guards.survived_by(node.handlers), len(self.sightings)
        with self._within(caught=caught):
            self._block(node.body)
        # The other branches run on one kind of release only, if the body tried something of torch's.
        is_fallback = any(sighting.guard for sighting in self.sightings[seen:] if len(sighting.use.parts) > 1)
        with self._within(guard=guards.TRY if is_fallback else None, is_sure=False):
            self._block(node.orelse)
            self._at = self._at._replace(handles_import_error="ImportError" in caught)
            self._block(node.handlers)
        self._block(node.finalbody)

    _TryStar = _Try

    def _With(self, node: ast.With | ast.AsyncWith) -> None:
        self._block(node.items)
        with self._within(caught=guards.suppressed_by(node.items)):
            self._block(node.body)

    _AsyncWith = _With
