"""Works out which function a TypeError means. It never gives the module, and before Python 3.10 not the class."""

from __future__ import annotations

import re

from .._census.drift import PRESENT, Use, drift_of, kind_of
from .._census.lookup import Signature
from ..patches._census import OPERATORS, RULES
from ..patches._census.spellings import TRANSLATIONS
from ..patches._stacks import BASE
from . import search
from .pasted import Pasted

ARITY = (
    r"takes (?:from \d{1,3} to )?(?:\d{1,3}|no)\b|got multiple values for (?:keyword )?argument '\w+'"
    r"|missing \d+ required [\w-]+ arguments?(?:: (?:'\w+'(?:, and |, | and )?)+)?"
)
_MOST_GUESSES = 3


def refusing(function: str, keyword: str, pasted: Pasted) -> list[Use]:
    """What may have refused the keyword. A bare name says little, so of methods only those that differ count."""
    if function == "__init__":
        return _constructors(keyword, pasted)
    uses = [use._replace(keyword=keyword) for use in _named(function) if search.signatures(use)]
    sure = [use for use in uses if "." in function or (len(search.own_name(use)) == 1 and search.is_public(use))]
    if called := [use for use in sure if _is_called(use, pasted)]:
        return called
    lasting = sorted(filter(search.is_recorded, sure), key=lambda use: (-len(_holders(use)), len(use.parts)))
    only = sure[:1] if len(uses) == 1 or "." in function else []
    return list(filter(search.drifts, uses)) or lasting[:1] or only


def miscounted(function: str, complaint: str) -> list[Use]:
    """The functions of this name that have, in some release, the parameters which the complaint tells of."""
    uses = [use for use in _named(function) if "." in function or len(search.own_name(use)) == 1]
    fitting = [use for use in uses if any(_fits(each, complaint) for each in search.signatures(use).values())]
    # A name that can hardly be another's, with the parameters of a release that is not recorded.
    is_telling = len(uses) == 1 and function.strip("_").count("_") > 1 and search.signatures(uses[0])
    return uses if is_telling else fitting


def is_always_required(use: Use, complaint: str) -> bool:
    """Whether the call left out an argument, and every release needs the same ones."""
    required = {tuple(each.required) for each in search.signatures(use).values()}
    return complaint.startswith("missing") and len(required) == 1


def derived(function: str, keyword: str) -> list[Use]:
    """The class that another's is named after, as `StatefulDataLoader` is, if its keyword differs between releases."""
    cls = function.removesuffix(".__init__")
    uses = filter(search.drifts, search.changing(keyword)) if cls != function and not _named(function) else ()
    return [use for use in uses if search.is_well_known(use) and cls.endswith(use.parts[-1])][:1]


def compiled(cls: str, function: str, pasted: Pasted) -> list[Use]:
    """The function of pybind11's that refused its arguments, if they differ between releases."""
    uses = _named(f"{cls.rpartition('.')[2]}.{function}" if cls else function)
    is_possible = not pasted.was_raised_in(BASE) and (not cls or cls.startswith(f"{BASE}."))
    return [use for use in uses if is_possible and len({each.text for each in search.signatures(use).values()}) > 1][:1]


def replaced(function: str, keyword: str | None, pasted: Pasted) -> list[Use]:
    """What another's function may override or replace, of those whose signature differs between releases."""
    if "." in function and _named(function):
        return []
    # A method has the name of what it overrides. For a replacement, only torch's call shows the name.
    names = [function.rpartition(".")[2]] if "." in function and keyword else []
    names += re.findall(r"(\w+)\(", pasted.last_frame) if pasted.was_raised_in(BASE) else []
    uses = [use._replace(keyword=keyword) for name in names if "_" in name.strip("_") for use in _named(name)]
    if keyword:
        return list(filter(search.drifts, uses))
    return [use for use in uses if len({len(each.positional) for each in search.signatures(use).values()}) > 1]


def meanings(function: str, uses: list[Use], pasted: Pasted) -> list[tuple[Use, str | None]]:
    """The likeliest of the uses, each with what it assumes."""
    if called := [use for use in uses if _is_called(use, pasted)]:
        return [(called[0], None)]
    words = set(re.findall(r"\w+", f"{pasted.frames} {pasted.message}"))
    uses = [use for use in uses if words.issuperset(search.own_name(use))] or uses
    uses = list(filter(search.is_public, uses)) or uses
    if "." in function:
        return [(use, None if search.is_recorded(use) else _assumed(function, [use])) for use in uses[:1]]
    if uses and uses[0].keyword and all(use.parts[:-1] == uses[0].parts[:-1] for use in uses):
        return [(uses[0], _assumed(function, uses))]
    return [(use, _assumed(function, [use])) for use in uses[:_MOST_GUESSES]]


def _named(function: str) -> list[Use]:
    uses = search.named(function.removesuffix(".__init__").removesuffix(".__new__"), exactly=True)
    is_operator = search.is_recorded(Use((*OPERATORS.split("."), RULES, function)))
    return [use for use in uses if not (is_operator and TRANSLATIONS.match(".".join(use.parts)))]


def _constructors(keyword: str, pasted: Pasted) -> list[Use]:
    """The class that the traceback shows being called; or else those for which the keyword is telling."""
    called = re.findall(r"\b([A-Z]\w+)\(", pasted.last_frame)
    if shown := [use._replace(keyword=keyword) for name in called for use in search.well_known_classes(name)]:
        return sorted(shown, key=lambda use: not search.is_recorded(use))[:1]
    changed = [use for use in search.changing(keyword) if kind_of(use) == "class" and search.drifts(use)]
    if shown := [use for use in changed if use.parts[-1] in called]:
        return shown
    taking = search.classes_taking(keyword)
    changed = list(filter(search.is_public, changed))
    is_common = len(taking) > len(changed) + _MOST_GUESSES  # such as `device`
    if changed and not is_common:
        return changed
    return sorted(taking, key=lambda use: len(use.parts[-1])) if "_" in keyword else []


def _is_called(use: Use, pasted: Pasted) -> bool:
    """Whether the last frame spells the call with its package, as in `torch.onnx.export(`."""
    spelled = re.findall(rf"\b{use.parts[0]}(?:\.\w+)*\.{use.parts[-1]}(?=\()", pasted.last_frame)
    return ".".join(use.parts) in spelled


def _holders(use: Use) -> list[str]:
    return drift_of(use).releases(PRESENT)


def _fits(signature: Signature, complaint: str) -> bool:
    if not complaint.startswith("takes"):
        return signature.names.issuperset(re.findall(r"'(\w+)'", complaint))
    most = int((re.findall(r"\d+", complaint) or ["0"])[-1])
    return most - len(signature.positional) in (0, 1)  # Python counts `self`


def _assumed(function: str, uses: list[Use]) -> str:
    others = ", ".join(use.parts[-1] for use in uses[1:])
    return f"that the error means this `{function}`." + (f" It may also be {others}." if others else "")
