"""Finds names in the census from part of their spelling, and tells what is known about them. Needs no torch."""

from __future__ import annotations

import difflib
import functools
import re
from collections.abc import Iterable

from .._census.digests import Held
from .._census.drift import COVERED, PRESENT, Use, drift_of, kind_of, rows_by_place
from .._census.index import census, index_of, is_internal
from .._census.lookup import Signature, follow, parts_of, signature_of
from ..patches._census import PACKAGES
from ..patches._census.spellings import ALIASES, WELL_KNOWN
from ..patches._rows import Keyword, Parameter
from ..patches._stacks import BASE

_MOST_NAMESAKES = 2  # more mean that the word is a common one
_MOST_MODULES = 12  # the same


@functools.cache
def _places(name: str) -> set[str]:
    """The definitions, and the exports of packages, whose name ends in this one."""
    indexes = [index_of(package) for package in PACKAGES]
    found = {module for index in indexes for module in index.texts if module.rpartition(".")[2] == name}
    for place, history in (item for index in indexes for item in index.mentioning(f"{name}\t")):
        module, _, path = place.partition(":")
        for description, _ in history.values() if path.rpartition(".")[2] == name else ():
            is_import = description.startswith("=") and "." not in path and not description.startswith(f"={module}.")
            if description != "foreign" and not is_import:
                found.add(place)
    return found


def _as_use(place: str) -> Use:
    return Use(*parts_of(place))


def _distinct(places: Iterable[str]) -> list[Use]:
    """One spelling of each thing, the most public. What differs between releases comes first."""
    uses: list[Use] = []
    seen: set[tuple[str, str]] = set()
    for place in sorted(places, key=lambda place: (":" not in place, place.count("._"), len(place), place)):
        use = _as_use(place)
        ends = {release: follow(use.parts, use.imported, release, True) for release in census(use.parts[0])}
        identities = {(release, end.place) for release, end in ends.items() if end.depth == len(use.parts)}
        if not identities & seen and use.parts not in [earlier.parts for earlier in uses]:
            uses.append(use)
        seen |= identities
    return sorted(uses, key=lambda use: not drifts(use))


def is_recorded(use: Use) -> bool:
    """Whether some release has the whole name, and lists the keyword if there is one; or a patch gives it."""
    package = use.parts[0]
    ends = [follow(use.parts, use.imported, release, on) for release in census(package) for on in (False, True)]
    ends = [end for end in ends if end.depth == len(use.parts)]
    if use.keyword is None:
        return bool(ends)
    return any(use.keyword in signature.keywords for signature in filter(None, map(signature_of, ends)))


def drifts(use: Use) -> bool:
    """Whether some releases have the name, or the keyword of a name that they have, and others do not."""
    whole = use._replace(keyword=None) if use.keyword else Use(use.parts[: use.instance_of or 1], use.imported)
    return is_recorded(use) and drift_of(use).releases(PRESENT) != drift_of(whole).releases(PRESENT)


def unread_part(use: Use) -> str | None:
    """The start of the name, if the census cannot tell what is in it."""
    if use.parts[0] not in PACKAGES or is_recorded(use._replace(keyword=None)):
        return None
    ends = [follow(use.parts, use.imported, release, False) for release in census(use.parts[0])]
    end = max(ends, key=lambda end: end.depth)
    is_left_out = use.parts[end.depth].startswith("__") or (
        ":" in end.place and is_internal(end.place.partition(":")[0])
    )
    return ".".join(use.parts[: end.depth]) if is_left_out or not end.is_dead_end else None


def is_in_each(held: Held) -> bool:
    """Whether all the releases that hold a text have its place, which is recorded for the newest only."""
    parts = tuple(held.where.split("."))
    return parts[0] != BASE or not any(follow(parts, len(parts), each, False).is_dead_end for each in held.releases)


def is_rare(word: str) -> bool:
    """Whether it is likely to be torch's, in an error that does not say so."""
    return "_" in word.strip("_") and sum(word in lines for lines in index_of(BASE).texts.values()) <= _MOST_MODULES


def is_public(use: Use) -> bool:
    return not any(part.startswith("_") for part in use.parts)


def is_state(member: Use) -> bool:
    """Whether a member is data, which a pickle of its instance would hold."""
    return kind_of(member) == "value" and not member.parts[-1][0].isupper() and "_C" not in member.parts


def own_name(use: Use) -> tuple[str, ...]:
    """Without the module."""
    return use.parts[use.imported :]


def members(classes: Iterable[Use], name: str) -> list[Use]:
    """Inherited ones too. What differs between releases comes first."""
    uses = [
        cls._replace(parts=(*cls.parts, name), instance_of=len(cls.parts)) for cls in classes if kind_of(cls) == "class"
    ]
    return sorted(filter(is_recorded, uses), key=lambda use: not drifts(use))


def as_spelled_in(use: Use, release: str) -> Use:
    """A member of a class that moved, under its place in this release. If this lacks it, the newest place is kept."""
    cls = use.parts[: use.instance_of]
    if not cls or not follow(cls, use.imported, release, False).is_dead_end:
        return use
    reached = follow(cls, use.imported, release, True)
    moved = members([_as_use(reached.place)], use.parts[-1]) if reached.depth == len(cls) else []
    holders = drift_of(moved[0]).releases(PRESENT) if moved else []
    is_current = list(census(cls[0]))[-1] in drift_of(Use(cls, use.imported)).releases(PRESENT)
    return moved[0] if release in holders or (holders and not is_current) else use


def named(name: str, *, exactly: bool = False) -> list[Use]:
    """What a whole name, or the end of one, may mean. Unless `exactly`, it may start with a variable or an alias."""
    parts = tuple(name.split("."))
    if parts[0] in PACKAGES:
        return [Use(parts)] if is_recorded(Use(parts)) else []
    if not exactly and parts[0] in ALIASES and (found := named(".".join([ALIASES[parts[0]], *parts[1:]]))):
        return found
    for start in range(1 if exactly else len(parts)):
        ending = parts[start:]
        if places := [p for p in _places(parts[-1]) if parts_of(p)[0][-len(ending) :] == ending]:
            return _distinct(places)
        if len(ending) == 2 and (inherited := members(_distinct(_places(ending[0])), ending[1])):
            return inherited
    return []


def is_well_known(use: Use) -> bool:
    """Of a name that a module offers, and not of a member."""
    return len(own_name(use)) == 1 and is_public(use) and bool(WELL_KNOWN.match(".".join(use.parts)))


def well_known_classes(name: str) -> list[Use]:
    return [use for use in named(name, exactly=True) if is_well_known(use) and kind_of(use) == "class"]


def classes_taking(keyword: str) -> list[Use]:
    """The well-known ones."""
    places = [
        place
        for place, history in index_of(BASE).mentioning(keyword)
        for text in {entry.description for entry in history.values()}
        if text.startswith("class") and keyword in text and keyword in Signature(text).keywords
    ]
    return [use._replace(keyword=keyword) for use in _distinct(set(places)) if is_well_known(use)]


def changing(keyword: str) -> list[Use]:
    """The functions and classes in which a keyword came, went or changed its default. The public ones come first."""
    places = []
    for place, history in (item for package in PACKAGES for item in index_of(package).mentioning(keyword)):
        texts = {entry.description for entry in history.values()}
        if len(texts) > 1 and any(keyword in text for text in texts):
            found = map(Signature, texts)
            if len({(keyword in each.keywords, each.defaults.get(keyword)) for each in found}) > 1:
                places.append(place)
    uses = [use._replace(keyword=keyword) for use in _distinct(places)]
    return sorted(uses, key=lambda use: (not is_public(use), len(use.parts)))


def namesakes(use: Use, release: str) -> list[str]:
    """Where a release that lacks a module's name defines one like it, unless they are two things in some release."""
    if use.keyword or use.instance_of or (use.parts[-1].isalpha() and use.parts[-1].islower() and not is_recorded(use)):
        return []
    own = set(drift_of(use).releases(PRESENT))
    found = []
    for other in _distinct(place for place in _places(use.parts[-1]) if "." not in place.partition(":")[2]):
        there = drift_of(other).releases(PRESENT, COVERED) if other.parts[0] == use.parts[0] else []
        both = own.intersection(drift_of(other).releases(PRESENT))
        is_one = all(len({follow(*each[:2], r, False).place for each in (use, other)}) == 1 for r in both)
        if release in there and is_one and (kind_of(use) == "module") == (kind_of(other) == "module"):
            found.append(".".join(other.parts))
    return found if len(found) <= _MOST_NAMESAKES else []


def similar(name: str) -> list[str]:
    last = name.rpartition(".")[2][:200]
    lines = "".join(text for package in PACKAGES for text in index_of(package).texts.values())
    nearest = difflib.get_close_matches(last, set(re.findall(r"(?m)^:(?:\w+\.)*(\w+)\t", lines)), n=3)
    return [each if "." not in name else p.replace(":", ".") for each in nearest for p in sorted(_places(each))]


def signatures(use: Use) -> dict[str, Signature]:
    """In each release that has the name."""
    ends = {release: follow(use.parts, use.imported, release, False) for release in census(use.parts[0])}
    found = {release: signature_of(end) for release, end in ends.items() if end.depth == len(use.parts)}
    return {release: signature for release, signature in found.items() if signature}


def wrappers(use: Use, release: str) -> tuple[str, ...]:
    return follow(use.parts, use.imported, release, True).wrapped_by


def rows_about(use: Use) -> list[str]:
    """The sentences of the rows about this name, or about this keyword."""
    package, sentences = use.parts[0], []
    for release in census(package):
        reached = follow(use.parts, use.imported, release, True)
        about = rows_by_place(package, release).get(reached.place, ()) if reached.depth == len(use.parts) else ()
        for _, row in about:
            if f"`{use.keyword}`" in row.describe() if use.keyword else not isinstance(row, (Keyword, Parameter)):
                sentences.append(row.describe_one(use.parts[-1]))
    return list(dict.fromkeys(sentences))
