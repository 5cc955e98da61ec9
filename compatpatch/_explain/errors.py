"""Reads from Python's and torch's errors which name or parameter they complain of."""

from __future__ import annotations

import builtins
import re
from collections.abc import Iterator
from typing import NamedTuple

from .._census.drift import Use, kind_of
from ..patches._census import PACKAGES
from ..patches._census.spellings import (
    BACKPORTS,
    COMMON_BASES,
    INDUCTOR_OPTIONS,
    LOAD,
    OPTIMIZERS,
    SCHEDULERS,
    SHARDING_CLASS,
    class_in_census,
)
from ..patches._stacks import BASE
from . import calls, search
from .pasted import Pasted

_MOST_ERRORS = 20
_DOTTED = r"(?<![\w.])[\w.]{1,200}"
_STATEMENT = re.compile(rf"\bfrom (?P<owner>{_DOTTED}) import (?P<name>\w+)")
_IMPORT = re.compile(rf"from (?P<owner>{_DOTTED}) import \(?(?P<names>[\w, ]*)|import (?P<module>{_DOTTED})")
_FORMS = [
    ("global", rf"cannot import name '?(?P<name>\w+)\b(?!'? from partially)'?(?: from '?(?P<owner>{_DOTTED}))?"),
    ("global", rf"No module named '?(?P<owner>{_DOTTED})"),
    ("global", rf"(?<!initialized )[mM]odule '?(?P<owner>{_DOTTED})'? has no attribute '?(?P<name>\w+)\b(?! \w+')"),
    ("global", rf"<module '(?P<owner>{_DOTTED})'[^>]{{0,500}}> does not have the attribute '(?P<name>\w+)"),
    ("global", rf"AttributeError: (?P<owner>{_DOTTED}) does not exist"),
    ("global", rf"Can't get attribute '(?P<name>\w+)'(?: on <module '(?P<owner>{_DOTTED})')?"),
    ("global", rf"(?P<owner>{_DOTTED}) needs torch [\d.]+ or later"),
    ("global", r"'module' object has no attribute '(?P<name>\w+)"),
    ("unbound", r"name '(?P<name>_?[A-Z]\w+|[a-z]+_\w+)' is not defined"),
    ("placeholder", r"'NoneType' object is not callable|is(instance|subclass)\(\) arg 2 must be"),
    ("operator", r"'_OpNamespace' '(?P<owner>\w+)' object has no attribute '(?P<name>\w+)"),
    ("operator", r"(?:Unknown builtin op:|No such operator) (?P<owner>\w+)::(?P<name>\w+)"),
    ("operator", r"operator (?P<owner>\w+)::(?P<name>\w+) does not exist"),
    ("option", r"Unexpected optimization option (?P<name>[\w.]+)"),
    ("member", rf"type object '(?P<owner>{_DOTTED})' has no attribute '(?P<name>\w+)"),
    ("member", rf"(?<!Namespace' )'(?P<owner>{_DOTTED})' object has no attribute '(?P<name>\w+)"),
    ("keyword", rf"(?P<owner>{_DOTTED})\(\) (?:got an unexpected keyword argument|cannot honour) '?(?P<name>\w+)"),
    ("keyword", rf"'(?P<name>\w+)' is an invalid keyword argument for (?P<owner>{_DOTTED})\("),
    ("keyword", r"Unknown keyword argument '(?P<name>\w+)' for operator 'aten::(?P<owner>\w+)"),
    ("keywords", rf"(?P<owner>{_DOTTED})\(\) received an invalid combination of arguments - got (?P<name>[^)]*)"),
    ("keywords", rf"(?P<owner>{_DOTTED})\(\): incompatible \w+ arguments.{{0,4000}}?kwargs: (?P<name>.{{0,500}})"),
    ("compiled", rf"(?P<name>\w+)\(\): incompatible \w+ arguments\..{{0,60}}? 1\. (?:\(self: )?(?P<owner>{_DOTTED})?"),
    ("arity", rf"(?P<owner>{_DOTTED})\(\) (?P<name>{calls.ARITY})"),
    ("state", r"KeyError: '(?P<name>\w+)'|Missing key in checkpoint state_dict: \S*\.(?P<owner>\w+)"),
]
_IS_STORED = re.compile(
    r"Can't get attribute|[Uu]npickl|pickle\.load|torch\.load|torch/serialization\.py|Unknown builtin"
)


class Complaint(NamedTuple):
    use: Use
    assumption: str | None = None
    """What the error leaves open."""
    is_stored: bool = False
    """Whether a file may be what holds the difference."""
    is_about_arity: bool = False
    is_a_slip: bool = False
    """Whether every release refuses the call."""
    is_guess: bool = False
    """Whether the assumption is as likely to be wrong."""
    needs_no_release: bool = False
    """Whether the assumption is safe enough to show which releases the error comes from, if nothing else does."""


def is_about_a_name(text: str) -> bool:
    return any(re.search(form, text) for kind, form in _FORMS if kind not in ("state", "placeholder"))


def spelled(kind: str, pasted: Pasted) -> list[tuple[str, str]]:
    """The owner and the name in each error of one kind, the last first."""
    matches = [match for each, form in _FORMS if each == kind for match in re.finditer(form, pasted.message)]
    return [(match["owner"], match["name"]) for match in reversed(matches)][:_MOST_ERRORS]


def complaints(pasted: Pasted) -> Iterator[Complaint]:
    """The last error first. An import statement counts only if there is no error."""
    text = pasted.message
    found = [(match, kind) for kind, form in _FORMS for match in re.finditer(form, text)]
    if not found and not pasted.has_error:
        found = [(match, "global") for match in _STATEMENT.finditer(text)]
        yield from _imports(pasted)
    is_stored = bool(_IS_STORED.search(f"{pasted.frames} {text}"))
    for match, kind in sorted(found, key=lambda each: -each[0].start())[:_MOST_ERRORS]:
        owner, name = (match.groupdict().get("owner") or "").strip("."), match.groupdict().get("name") or ""
        for complaint in _of_kind(kind, owner, name, pasted):
            is_about_arity = kind in ("arity", "compiled")
            yield complaint._replace(is_stored=complaint.is_stored or is_stored, is_about_arity=is_about_arity)


def _of_kind(kind: str, owner: str, name: str, pasted: Pasted) -> list[Complaint]:
    if kind == "member":
        return _members(class_in_census(owner.rpartition(".")[2]), name, owner)
    if kind == "keywords":
        keywords = re.findall(r"(\w+)=", name)[:_MOST_ERRORS]
        return [each for word in keywords for each in _calls(owner, word, pasted) if search.drifts(each.use)]
    if kind == "keyword":
        return _calls(owner, name, pasted) or _replaced(owner, name, pasted)
    if kind == "arity":
        found = _meant(owner, calls.miscounted(owner, name), pasted)
        found = [each._replace(is_a_slip=calls.is_always_required(each.use, name)) for each in found]
        return found or _replaced(owner, None, pasted)
    if kind == "compiled":
        assumed = "that the call was written for another release, and has no argument of a wrong type."
        return [Complaint(use, assumed, is_guess=True) for use in calls.compiled(owner, name, pasted)]
    if kind == "unbound":
        return _unbound(name, pasted)
    if kind == "placeholder":
        return _placeholders(pasted)
    if kind == "state":
        return _state(name or owner, pasted)
    if kind == "option":
        owner = INDUCTOR_OPTIONS
    if kind == "operator":
        use = Use(("torch", "ops", owner, name))
        return [Complaint(use)] if search.is_recorded(use) else []
    if not owner:
        uses = search.named(name, exactly=True)
        is_in_torch = len(uses) == 1 and pasted.was_raised_in(uses[0].parts[0])
        return [Complaint(use) for use in uses if is_in_torch or search.drifts(use)][:1]
    parts = tuple(filter(None, f"{BACKPORTS.get(owner, owner)}.{name}".split(".")))
    return (
        [Complaint(Use(parts, is_import="has no attribute" not in pasted.message))]
        if parts[1:] and parts[0] in PACKAGES
        else []
    )


def _members(cls: str, name: str, shown: str) -> list[Complaint]:
    if cls == "NoneType" or hasattr(builtins, cls):
        return []
    for use in search.named(f"{cls}.{name}", exactly=True):
        if kind_of(Use(use.parts[:-1], use.imported)) == "class":
            return [Complaint(use._replace(instance_of=len(use.parts) - 1), is_stored=search.is_state(use))]
    inherited = filter(search.drifts, search.members(map(Use, COMMON_BASES), name))
    assumed = "that {} derives from {}."
    if found := [Complaint(use, assumed.format(shown, use.parts[-2]), search.is_state(use)) for use in inherited]:
        return found[:1]
    owners = search.well_known_classes(cls)[:1]
    members = [owner._replace(parts=(*owner.parts, name), instance_of=len(owner.parts)) for owner in owners]
    return [Complaint(use, f"that {shown} is torch's class.") for use in members]


def _imports(pasted: Pasted) -> list[Complaint]:
    """What only some releases have, of the import at which a traceback is cut off."""
    found = None if pasted.was_raised_in(BASE) else _IMPORT.match(pasted.cut_off_at)
    if found is None:
        return []
    owner = tuple((found["owner"] or found["module"]).split("."))
    names = re.findall(r"(?:^|,) *(\w+)", found["names"] or "")[:_MOST_ERRORS]
    uses = [Use((*owner, name), is_import=True) for name in names] or [Use(owner, is_import=True)]
    assumed = "that the traceback is whole but for its last line, so that this import failed."
    return [
        Complaint(use, assumed, needs_no_release=True)
        for use in uses
        if owner[0] in PACKAGES and use.parts[1:] and search.drifts(use)
    ]


def _unbound(name: str, pasted: Pasted) -> list[Complaint]:
    """A library that imports a name only where torch has it may still use it everywhere."""
    uses = search.named(name, exactly=True)
    # A program's own code may just lack the import.
    is_library = pasted.was_raised_in_a_library()
    private = [use for use in uses if is_library and SHARDING_CLASS.fullmatch(".".join(use.parts))]
    assumed = "that the code imports the name from torch, and skips the import where torch lacks it."
    return [
        Complaint(use, assumed, is_guess=not search.drifts(use), needs_no_release=is_library or not pasted.frames)
        for use in [*filter(search.is_well_known, uses), *filter(search.drifts, private)][:1]
    ]


def _placeholders(pasted: Pasted) -> list[Complaint]:
    """Or it may set the name to None there. Only the line of code shows which."""
    code = "" if pasted.was_raised_in(BASE) else pasted.last_frame.partition("\n")[2]
    words = re.findall(r"(?<![\w.])([A-Z]\w+|[a-z]+_\w+(?=\())", code)[:_MOST_ERRORS]
    assumed = "that the code sets the name to None where it cannot import it from torch."
    return [Complaint(each.use, assumed) for word in words for each in _unbound(word, pasted) if not each.is_guess]


def _calls(function: str, keyword: str, pasted: Pasted) -> list[Complaint]:
    if function == "Unpickler" or function.startswith("Unpickler."):  # it gets the keywords that `load` does not know
        return [Complaint(use) for use in [Use(LOAD, keyword=keyword)] if search.is_recorded(use)]
    return _meant(function, calls.refusing(function, keyword, pasted), pasted)


def _meant(function: str, uses: list[Use], pasted: Pasted) -> list[Complaint]:
    meanings = calls.meanings(function, uses, pasted)
    return [Complaint(use, assumed, is_guess=len(meanings) > 1) for use, assumed in meanings]


def _replaced(function: str, keyword: str | None, pasted: Pasted) -> list[Complaint]:
    assumed = f"that `{function}` overrides or replaces this, and was written for another release."
    if keyword and (bases := calls.derived(function, keyword)):
        return [Complaint(use, assumed) for use in bases]
    is_guess = not pasted.was_raised_in(BASE)
    return [Complaint(use, assumed, is_guess=is_guess) for use in calls.replaced(function, keyword, pasted)[:1]]


def _state(key: str, pasted: Pasted) -> list[Complaint]:
    """An optimiser's groups are keyed by its parameters, and a scheduler's state by its attributes."""
    if pasted.frames and "optim" not in pasted.frames and "checkpoint" not in pasted.frames:
        return []
    settings = [Use(cls, keyword=key) for cls in OPTIMIZERS]
    uses = filter(search.drifts, [*settings, *search.members(map(Use, SCHEDULERS), key)])
    return [Complaint(use, "that the key belongs to a saved optimiser or scheduler.", True) for use in uses][:1]
