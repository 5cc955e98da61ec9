"""The answer for a change of behaviour that no signature shows."""

from __future__ import annotations

import re
from collections.abc import Mapping, Set

from .._census.index import census, expand, release_key
from .._census.messages import raisers
from .._census.releases import in_words
from ..patches._census.causes import Change
from ..patches._census.causes.builds import BUILDS
from ..patches._census.causes.table import CAUSES
from ..patches._stacks import BASE
from . import ASSUMING, TURN_ON, Answer, labelled, mismatches, patches
from .pasted import Pasted


def _in_error(pasted: Pasted) -> list[Change]:
    """Of several with one title, the first."""
    frames = pasted.frames.replace("\\", "/")
    found: dict[str, Change] = {}
    for change in CAUSES:
        is_there = _is_at(change, pasted) and (not frames or change.raised_in in frames)
        if is_there and re.search(change.errors, pasted.message, re.IGNORECASE):
            found.setdefault(change.title, change)
    return list(found.values())


def _is_at(change: Change, pasted: Pasted) -> bool:
    """A fault of torch's may also show in the compiler's own last frame, or in a report's words for a traceback."""
    others = [pasted.compilers_frame, "" if pasted.frames else pasted.message] if change.releases else []
    return any(re.search(change.last_frame, text.replace("\\", "/")) for text in (pasted.last_frame, *others))


def describe_causes(pasted: Pasted, releases: Mapping[str, str], *, is_default: bool) -> dict[Change, Answer]:
    """`is_default` says that nobody chose the release, so that the error may come from any."""
    release, answers = releases[BASE], {}
    for change in _in_error(pasted):
        answer, doubts = describe(change, releases), _doubts(change, pasted)
        is_mismatch = change in BUILDS and not (change.since or change.releases)
        facts = [answer.facts[0], *(mismatches.facts(pasted, release) if is_mismatch else ()), *answer.facts[1:]]
        if change.releases and release not in _listed(change.releases):
            held = raisers(pasted.message)
            if held and set(held.releases) <= set(_listed(change.releases)):
                facts.insert(
                    1, ("Here", f"{BASE} {release} lacks this message, so the error comes from another release.")
                )
            elif is_default:
                facts.insert(1, (ASSUMING, f"that the error comes from {in_words(BASE, _listed(change.releases))}."))
            else:
                doubts.append(f"that the error comes from another release than {BASE} {release}.")
        answer = answer._replace(facts=facts)
        if len(doubts) < 2:  # one guess upon another would mislead
            answers[change] = answer.as_guess(doubts[0]) if doubts else answer
    return answers


def _doubts(change: Change, pasted: Pasted) -> list[str]:
    # A report may name the module in its own words, in place of a traceback.
    is_named = change.raised_in.endswith(".py") and change.raised_in.removesuffix(".py") in pasted.message
    is_shown = not change.raised_in or pasted.frames or is_named
    return list(
        filter(None, ["" if is_shown else f"that the error's traceback shows {change.raised_in}.", change.assumes])
    )


def named(words: Set[str]) -> list[Change]:
    return [change for change in CAUSES if not words.isdisjoint(change.names.split())]


def describe(change: Change, releases: Mapping[str, str]) -> Answer:
    facts, release = [("Changed" if change.since else "Cause", change.what)], releases[BASE]
    if change.since:
        age = "new" if release_key(release) >= release_key(change.since) else "old"
        facts += [("Here", f"{BASE} {release} has the {age} behaviour.")]
    is_patched = change.patches and release not in _listed(change.unpatched)
    ids = [patch.id for patch in patches.by_id(change.patches)] if is_patched else []
    advice = [patches.turned_off(ids) or TURN_ON] if ids else []
    if faulty := _listed(change.releases):
        later = [each for each in census(BASE) if release_key(each) > release_key(faulty[-1])]
        unpatched = "" if ids else f", and no patch prevents it{' here' if change.patches else ''}"
        facts += [("Releases", f"It happens on {in_words(BASE, faulty)}{unpatched}.")]
        advice += [f"{'Or move' if ids else 'Move'} to {BASE} {each}." for each in later[:1]]
    facts += [("Patched", f"by {', '.join(ids)}.")] if ids else []
    return Answer(change.title, facts + labelled("What to do", [*advice, *change.advice]), ids)


def _listed(runs: str) -> list[str]:
    return list(expand(runs, list(census(BASE)))) if runs else []
