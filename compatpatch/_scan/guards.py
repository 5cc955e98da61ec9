"""Tells which conditions and `try` statements protect code from a release that lacks a name."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Sequence

from .._census.drift import PRESENT, judge
from ..patches._census.spellings import IS_INSTALLED, is_version_check
from .scopes import Scope, imported, last_name

TRY, CHECK, TYPING, ABSENT = "try", "version-check", "typing", "not-installed"

_PROBES = {"find_spec", "getattr", "hasattr", "signature"}
_CATCH_ALL = {"BaseException", "Exception"}
_LONGEST_CHECK = 6  # lines


def guard_of_condition(test: ast.expr, scope: Scope) -> str | None:
    nodes = list(ast.walk(test))
    names = [name for name in map(last_name, nodes) if name]
    if "TYPE_CHECKING" in names:
        return TYPING
    variables = [node for node in nodes if isinstance(node, ast.Name)]
    if any(scope.is_check(variable.id) for variable in variables):
        return CHECK
    constants = [str(node.value)[:80] for node in nodes if isinstance(node, ast.Constant) and _is_wordy(node.value)]
    words = " ".join([*reversed(names), *constants])
    is_probe = any(_probes_a_drift(node, scope) for node in nodes if isinstance(node, ast.Call))
    return CHECK if is_probe or is_version_check(words) else None


def holds_with_torch(test: ast.expr) -> bool:
    """Whether a condition asks only for torch itself, or for its distributed package."""
    if isinstance(test, ast.BoolOp):
        return all(map(holds_with_torch, test.values))
    function = test.func if isinstance(test, ast.Call) and not test.args else test
    return bool(IS_INSTALLED.fullmatch(f"{last_name(getattr(function, 'value', None))}.{last_name(function)}"))


def _probes_a_drift(call: ast.Call, scope: Scope) -> bool:
    """Whether the call asks for something that a release may lack, as `hasattr(torch, "accelerator")` does."""
    if last_name(call.func) not in _PROBES or not call.args:
        return False
    if last_name(call.func) == "find_spec":
        module = getattr(call.args[0], "value", None)
        return isinstance(module, str) and "." in module and imported(module) is not None
    asked = scope.named_by_string(call) or scope.resolve(call.args[0])
    if asked is None or last_name(call.func) == "signature" or not asked.use.instance_of:
        return asked is not None
    drift = judge(asked.use)
    return drift is not None and len(drift.releases(PRESENT)) < len(drift.verdicts)


def _is_wordy(value: object) -> bool:
    return isinstance(value, (str, float)) or (isinstance(value, int) and 0 <= value < 100)


def caught_by(exceptions: Iterable[ast.AST | None]) -> frozenset[str]:
    """The names of the errors that these `except` types or arguments of `suppress` catch."""
    names = {last_name(node) if each else "Exception" for each in exceptions for node in ast.walk(each or ast.Pass())}
    if names & _CATCH_ALL:
        return frozenset({"ImportError", "AttributeError", "TypeError"})
    return frozenset({*filter(None, names), *(["ImportError"] if "ModuleNotFoundError" in names else [])})


def survived_by(handlers: Sequence[ast.ExceptHandler]) -> frozenset[str]:
    """A handler that only raises another error protects nothing."""
    return caught_by(handler.type for handler in handlers if not isinstance(handler.body[-1], ast.Raise))


def leaves_early(statement: ast.If) -> bool:
    """Whether one branch leaves the block, so that the condition guards what follows."""
    exits = (ast.Return, ast.Raise, ast.Continue, ast.Break)
    return any(branch and isinstance(branch[-1], exits) for branch in (statement.body, statement.orelse))


def suppressed_by(items: Iterable[ast.withitem]) -> frozenset[str]:
    calls = [item.context_expr for item in items if isinstance(item.context_expr, ast.Call)]
    return caught_by(argument for call in calls if last_name(call.func) == "suppress" for argument in call.args)


def may_be_check(value: ast.expr) -> bool:
    """Whether an assigned value is small and of a kind that holds a version or the outcome of a check."""
    kinds = (ast.Attribute, ast.BoolOp, ast.Call, ast.Compare, ast.Subscript, ast.UnaryOp)
    return isinstance(value, kinds) and (value.end_lineno or 0) - value.lineno < _LONGEST_CHECK
