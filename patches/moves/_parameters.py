"""Rows for functions that gained, lost or renamed a parameter. The visible signature stays the release's own."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from compatpatch import Edits

from ._places import ABSENT, dotted, load, module_of, peek
from ._table import Row


class Refused(TypeError, NotImplementedError):
    """This release cannot honour an argument. A TypeError, as without the patch, so that callers' fallbacks run."""


def parameters_of(function: Any) -> Sequence[str]:
    """The names that the function lists. `inspect.signature` takes ten times as long, and this runs at import."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount] if code else ()


class _FunctionRow(Row):
    def __init__(self, function: str) -> None:
        self.function = function
        self.title = dotted(function).removesuffix(".__init__")

    def _listed(self) -> Sequence[str] | None:
        found = peek(self.function)
        return None if found is ABSENT else parameters_of(found)

    def _wrap(self, edits: Edits, make_wrapper: Callable[[Any], Callable[..., Any]]) -> None:
        edits.wrap(peek(module_of(self.function)), self.function.partition(":")[2], make_wrapper)

    def _error_of(self, **keywords: object) -> str:
        """The error of a call that is wrong in its keywords, and so does not reach the function's body."""
        try:
            peek(self.function)(**keywords)
        except TypeError as error:
            return str(error)
        return "no error"

    def places(self) -> Sequence[str]:
        return [self.function]


class Keyword(_FunctionRow):
    """A parameter under each of two names."""

    def __init__(self, function: str, old: str, new: str) -> None:
        super().__init__(function)
        self.names = old, new

    def has_gap(self) -> bool:
        return sum(name in (self._listed() or ()) for name in self.names) == 1

    def close(self, edits: Edits) -> None:
        native, other = self.names if self.names[0] in (self._listed() or ()) else self.names[::-1]
        both = f"{self.title}() got both {native!r} and {other!r}, which are one parameter"

        def make_wrapper(original: Any) -> Callable[..., Any]:
            def accept_either_name(*args: Any, **kwargs: Any) -> Any:
                if other in kwargs:
                    if native in kwargs:
                        raise TypeError(both)
                    kwargs[native] = kwargs.pop(other)
                return original(*args, **kwargs)

            return accept_either_name

        self._wrap(edits, make_wrapper)

    def verify(self) -> None:
        if load(self.function) is not ABSENT and self.has_gap():
            error = self._error_of(**dict.fromkeys(self.names))
            assert "are one parameter" in error, error

    def describe(self) -> str:
        return f"`{self.title}`: the keyword `{self.names[0]}` is also `{self.names[1]}`."


class Parameter(_FunctionRow):
    """A parameter that only some releases have: from `since`, or up to `until`. The others accept its default.

    They refuse any other value, unless it is `inert`: it changed no result where it existed. `position` is its index,
    counting `self`, if callers can give it by position after all that the other releases take. List such rows by it.
    """

    def __init__(
        self,
        function: str,
        name: str,
        default: object = None,
        *,
        since: str | None = None,
        until: str | None = None,
        position: int | None = None,
        inert: bool = False,
    ) -> None:
        super().__init__(function)
        self.name, self.default, self.position, self.inert = name, default, position, inert
        self.since, self.until = since, until
        span = f"{since} to {until}" if since and until else f"{since} and later" if since else f"{until} and earlier"
        self.releases = f"{function.partition('.')[0].partition(':')[0]} {span}"

    def has_gap(self) -> bool:
        listed = self._listed()
        return listed is not None and self.name not in listed

    def close(self, edits: Edits) -> None:
        name, default, inert = self.name, self.default, self.inert
        refusal = f"{self.title}() cannot honour {name!r} here, except as {default!r}. {self.releases} can."
        code = getattr(inspect.unwrap(peek(self.function)), "__code__", None)
        is_spare = code and self.position is not None and self.position >= code.co_argcount
        length = self.position + 1 if is_spare and self.position is not None else None

        def make_wrapper(original: Any) -> Callable[..., Any]:
            def accept_the_default(*args: Any, **kwargs: Any) -> Any:
                if name in kwargs:
                    value = kwargs.pop(name)
                elif len(args) == length:
                    args, value = args[:-1], args[-1]
                else:
                    return original(*args, **kwargs)
                if not (inert or value is default or (type(value) is type(default) and value == default)):
                    raise Refused(refusal)
                return original(*args, **kwargs)

            return accept_the_default

        self._wrap(edits, make_wrapper)

    def verify(self) -> None:
        if load(self.function) is not ABSENT and self.has_gap():
            # Python names the first keyword that it does not know, so the second shows that ours was taken.
            error = self._error_of(**{self.name: self.default, "no_such_keyword": None})
            assert "no_such_keyword" in error, error

    def describe(self) -> str:
        elsewhere = "it is accepted and has no effect" if self.inert else f"only `{self.default!r}` is accepted"
        return f"`{self.title}`: `{self.name}` is in {self.releases}. Elsewhere {elsewhere}."


class Adapted(_FunctionRow):
    """Any other change of signature. Where the function `has` or `lacks` that parameter, `adapter` wraps it.

    The adapter takes the original and returns the wrapper. `example` calls the function in the foreign way.
    """

    def __init__(
        self,
        function: str,
        change: str,
        adapter: Callable[[Any], Callable[..., Any]],
        example: Callable[[Any], object],
        *,
        has: str | None = None,
        lacks: str | None = None,
    ) -> None:
        super().__init__(function)
        self.change, self.adapter, self.example, self.has, self.lacks = change, adapter, example, has, lacks

    def has_gap(self) -> bool:
        listed = self._listed()
        return listed is not None and (self.has is None or self.has in listed) and self.lacks not in listed

    def close(self, edits: Edits) -> None:
        self._wrap(edits, self.adapter)

    def verify(self) -> None:
        if load(self.function) is not ABSENT and self.has_gap():
            self.example(peek(self.function))

    def describe(self) -> str:
        return f"`{self.title}`: {self.change}"
