"""Notes each use of something from a recorded package, following imports, assignments and scopes."""

from __future__ import annotations

import ast
import contextlib
import functools
import re
from collections.abc import Iterable, Sequence

from .._census.drift import PRESENT, Use, judge, kind_of
from ..patches._census.spellings import DEPRECATED
from . import guards
from .scopes import Binding, Scope, imported, last_name
from .source import Unreadable
from .walker import MAX_NESTING, Context, Function, Sighting, Walker

_DEFINITION = re.compile(r"(?:def (?=\w+\()|(?:self\.|\n +)(?=\w+ *(?::|=(?!=))))(\w+)")


class UseFinder(Walker):
    def _note(
        self, node: ast.expr | ast.stmt | ast.keyword, binding: Binding, error: str, rewritten: str | None = None
    ) -> None:
        inherited = binding.guard if binding.guard != guards.TYPING or not binding.use.instance_of else None
        guard = self._guard_against(error) or inherited
        self.sightings.append(Sighting(node.lineno, node.col_offset, binding.use, guard, self._at.at_import, rewritten))

    def _bind(self, name: str, binding: Binding | None) -> None:
        scope = self._at.scope.outer_names.get(name, self._at.scope)
        earlier = scope.names.get(name)
        is_alternative = self._at.guard or self._at.caught
        # What one branch imported stays the meaning of the name when another branch gives it a fallback.
        is_fallback = earlier and is_alternative and earlier.guard in (guards.TRY, guards.CHECK)
        if not is_fallback and not (earlier and self._at.handles_import_error and not binding):
            scope.names[name] = binding
        if binding and not binding.is_instance:
            self.aliases.add((name, binding.use.parts))
        if binding and binding.guard in (guards.TRY, guards.CHECK) and not binding.use.instance_of:
            scope.checks.add(name)

    # Imports

    def _Import(self, node: ast.Import) -> None:
        for alias in node.names:
            module = self._note_import(node, alias, alias.name)
            top = alias.name.partition(".")[0]
            self._bind(alias.asname or top, module if alias.asname else imported(top))

    def _ImportFrom(self, node: ast.ImportFrom) -> None:
        module = "" if node.level else node.module or ""
        for alias in node.names:
            self._lazy_annotations |= (module, alias.name) == ("__future__", "annotations")
            if alias.name != "*":
                self._bind(alias.asname or alias.name, self._note_import(node, alias, module, alias.name))
            elif star := self._note_import(node, alias, module):
                self._at.scope.stars.append(star)
                self.aliases.add(("*", star.use.parts))

    def _note_import(self, node: ast.stmt, alias: ast.alias, module: str, *names: str) -> Binding | None:
        binding = imported(module, *names, guard=self._guard_against("ImportError"))
        if binding is None:
            return None
        use = binding.use._replace(is_import=True)
        if not self._at.guard and _is_in_every_release(use):
            binding = binding._replace(guard=None)  # the `try` asks for the package, and not for a release
        where = alias if hasattr(alias, "lineno") else node  # since Python 3.10 each name has its own line
        self.sightings.append(Sighting(where.lineno, where.col_offset, use, binding.guard, self._at.at_import))
        return binding

    # Names, attributes and calls

    def _Name(self, node: ast.Name) -> None:
        if not isinstance(node.ctx, ast.Load):
            self._bind(node.id, None)
        elif (binding := self._at.scope.resolve(node)) and not binding.is_instance:
            self._note(node, binding, "AttributeError")

    def _Attribute(self, node: ast.Attribute) -> None:
        """An assignment makes its name, except in a configuration module, which refuses one that it lacks."""
        if isinstance(node.ctx, ast.Load):
            self._chain(node)
        elif (owner := self._chain(node.value)) and kind_of(owner.attribute(node.attr).use) == "setting":
            self._note(node, owner.attribute(node.attr), "AttributeError")

    def _chain(self, node: ast.expr, call: ast.Call | None = None) -> Binding | None:
        """Note a whole chain of attributes once, and go on to whatever it starts from."""
        start, length = node, 0
        while isinstance(start, ast.Attribute):
            start, length = start.value, length + 1
        if length > MAX_NESTING:
            raise Unreadable(f"nested more deeply than the limit of {MAX_NESTING} levels")
        if not isinstance(start, ast.Name):
            self._visit(start)
        binding = self._at.scope.resolve(node) if isinstance(node, (ast.Attribute, ast.Name)) else None
        if binding and not binding.is_instance:
            deprecated = DEPRECATED.get(".".join(binding.use.parts))
            self._note(node, binding, "AttributeError", deprecated.rewrite(call) if deprecated and call else None)
        return binding

    def _Call(self, node: ast.Call) -> None:
        function = self._chain(node.func, node)
        arguments: list[ast.AST] = [*node.args, *node.keywords]
        if named := self._at.scope.named_by_string(node):
            is_probe = getattr(node.func, "id", None) == "hasattr" or len(node.args) == 3
            with self._within(guard=guards.CHECK if is_probe else None):
                self._note(node, named, "AttributeError" if node.args[1:] else "ImportError")
            arguments = arguments[1:]
        elif function and not function.is_instance:
            self._note_arguments(node, function)
        elif last_name(node.func) == "partial" and node.args:
            bound = self._at.scope.resolve(node.args[0])
            if bound and not bound.is_instance:
                self._note_keywords(node, bound)
        self._block(arguments)

    def _note_keywords(self, call: ast.Call, function: Binding) -> None:
        for keyword in (keyword for keyword in call.keywords if keyword.arg):
            use = function.use._replace(keyword=keyword.arg, value=_literal(keyword.value))
            self._note(keyword, Binding(use, function.guard), "TypeError")

    def _note_arguments(self, call: ast.Call, function: Binding) -> None:
        self._note_keywords(call, function)
        names = tuple(keyword.arg or "" for keyword in call.keywords)
        if all(names) and not any(isinstance(argument, ast.Starred) for argument in call.args):
            use = function.use._replace(arguments=(len(call.args), names))
            self._note(call, Binding(use, function.guard), "TypeError")

    # Assignments

    def _Assign(self, node: ast.Assign) -> None:
        self._assign(node.targets, node.value, None)

    def _AnnAssign(self, node: ast.AnnAssign) -> None:
        self._annotations([node.annotation])
        self._assign([node.target], node.value, self._at.scope.instance_annotated(node.annotation))

    def _NamedExpr(self, node: ast.NamedExpr) -> None:
        self._assign([node.target], node.value, None)

    def _assign(self, targets: Sequence[ast.expr], value: ast.expr | None, annotated: Binding | None) -> None:
        self._block([value])
        binding = self._at.scope.resolve(value) or annotated
        if binding and not binding.guard:
            is_probe = isinstance(value, ast.Call) and len(value.args) == 3 and self._at.scope.named_by_string(value)
            binding = binding._replace(guard=guards.CHECK if is_probe else self._guard_against("AttributeError"))
        has_tried_torch = self._at.caught and any(each.guard for each in self.sightings[self._at.tried_from :])
        is_flag = (self._at.guard or has_tried_torch) and isinstance(value, ast.Constant) and type(value.value) is bool
        is_named = any(isinstance(target, ast.Name) for target in targets)
        is_check = is_flag or (is_named and value and guards.may_be_check(value) and self._guard_of(value))
        for target in targets:
            if not isinstance(target, ast.Name):
                self._visit(target)
                continue
            self._bind(target.id, None if is_check and not (binding and binding.guard) else binding)
            if is_check:
                self._at.scope.checks.add(target.id)

    def _Global(self, node: ast.Global) -> None:
        self._at.scope.outer_names.update(dict.fromkeys(node.names, self._at.scope.chain()[-1]))

    # Scopes

    def _annotations(self, annotations: Iterable[ast.expr | None]) -> None:
        with self._within(guard=guards.TYPING if self._lazy_annotations else None):
            self._block(annotations)

    def _FunctionDef(self, node: Function) -> None:
        self._block([*getattr(node, "decorator_list", []), *node.args.defaults, *node.args.kw_defaults])
        self._annotations([*(each.annotation for each in _parameters(node)), getattr(node, "returns", None)])
        self._bodies.append((node, Context(self._at.scope, self._at.guard, at_import=False)))
        if not isinstance(node, ast.Lambda):
            self._bind(node.name, None)

    def _enter(self, function: Function) -> None:
        outer, spec = self._at.scope, function.args
        scope = Scope(outer)
        for parameter in _parameters(function):
            is_one = parameter not in (spec.vararg, spec.kwarg)
            scope.names[parameter.arg] = outer.instance_annotated(parameter.annotation) if is_one else None
        if outer.is_class and outer.base:
            scope.base, scope.not_inherited = outer.base, self._defined
            scope.names.update({"self": outer.base} if "self" in scope.names else {})
        guard = next(filter(None, map(self._guard_of, getattr(function, "decorator_list", []))), None)
        with self._within(scope=scope, guard=guard):
            super()._enter(function)

    _AsyncFunctionDef = _Lambda = _FunctionDef

    @functools.cached_property
    def _defined(self) -> set[str]:
        return set(_DEFINITION.findall(self._text))

    def _ClassDef(self, node: ast.ClassDef) -> None:
        self._block([*node.decorator_list, *node.bases, *node.keywords])
        scope = Scope(self._at.scope, is_class=True)
        base = self._at.scope.resolve(node.bases[0]) if len(node.bases) == 1 else None
        if base:
            scope.base = base.called()
            self.aliases.add(("super", base.use.parts))
        with self._within(scope=scope):
            self._block(node.body)
        self._bind(node.name, None)

    def _ListComp(self, node: ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp) -> None:
        results = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
        with self._within(scope=Scope(self._at.scope)):
            self._block([part for loop in node.generators for part in (loop.iter, loop.target, *loop.ifs)] + results)

    _SetComp = _GeneratorExp = _DictComp = _ListComp


def _is_in_every_release(use: Use) -> bool:
    drift = judge(use)
    return bool(drift and drift.name == ".".join(use.parts) and drift.releases(PRESENT) == list(drift.verdicts))


def _parameters(function: Function) -> list[ast.arg]:
    spec = function.args
    return [each for each in (*spec.posonlyargs, *spec.args, *spec.kwonlyargs, spec.vararg, spec.kwarg) if each]


def _literal(value: ast.expr) -> str | None:
    """A constant as it is written; of what may be an enum's member, its name."""
    if isinstance(getattr(value, "operand", value), ast.Constant):
        with contextlib.suppress(ValueError):  # a number of more digits than Python prints
            return ast.unparse(value)
    member = getattr(value, "attr", "")
    return member if member.isupper() else None
