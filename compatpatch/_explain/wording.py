"""What can be said of an error of no known cause: which releases have its message, or the line that raised it."""

from __future__ import annotations

import re
from collections.abc import Mapping

from .._census.digests import LINE, Held, gist, holders
from .._census.index import census, release_key
from .._census.messages import raisers
from .._census.releases import in_words
from ..patches._census.quoted import LIBRARIES, PASSES_ON, WRAPPERS
from ..patches._stacks import BASE
from . import Answer, errors, labelled, search
from .pasted import Pasted

_FURTHEST_BACK = 2  # releases; going back further would lose more than it mends
_WARNS = re.compile(r"\b(Deprecation|Future|User)Warning: ")


def describe(pasted: Pasted, releases: Mapping[str, str]) -> tuple[list[Answer], bool]:
    """Also tells whether a later release lacks the very check, which says more than any guess does."""
    release, facts, advice, is_gone = releases[BASE], [], [], False
    if (message := _message(pasted)) and not pasted.has_error and _WARNS.search(pasted.message):
        return [_of_a_warning(message, release)], False
    if message:
        # If this release is later than all that have it, the error comes from one of them.
        before, after = _lacking(message, min(release, message.releases[-1], key=release_key))
        before = before if release in message.releases else None
        changes = [f"{BASE} {before} lacks the check, or has other words."] if before else []
        changes += [f"From {BASE} {after}, the check is gone or has other words."] if after else []
        place = f", in {message.where}" if search.is_in_each(message) else ""
        facts += [("Raised", f"by {in_words(BASE, message.releases)}{place}.")]
        facts += labelled("Changed", changes)
        facts += (
            [] if release in message.releases else [("Here", f"{BASE} {release} is not on record with this message.")]
        )
        advice += ["Do as the message says."]
        if is_gone := bool(after):
            advice += [f"If the call is right, try {BASE} {after}."]
        elif before and list(census(BASE)).index(release) - list(census(BASE)).index(before) <= _FURTHEST_BACK:
            advice += [f"If the program ran on an older release, try {BASE} {before}."]
    if not is_gone and (line := _line(pasted)) and (after := _lacking(line, release)[1]):
        facts += [("Line", f"The one that raised it is in {in_words(BASE, line.releases)}. {BASE} {after} rewrote it.")]
        advice += [f"If the call is right, try {BASE} {after}. The rewrite may be a fix, or only a tidying."]
    answer = Answer(f"An error of {BASE}'s", facts + labelled("What to do", advice), is_known=False)
    return [answer] if facts else [], is_gone


def _of_a_warning(message: Held, release: str) -> Answer:
    facts = [("Given", f"by {in_words(BASE, message.releases)}.")]
    facts += [] if release in message.releases else [("Here", f"{BASE} {release} is not on record with this message.")]
    facts += [("What to do", "The program goes on. Do as the message says, or update the library whose call it is.")]
    return Answer(f"A warning of {BASE}'s", facts)


def _message(pasted: Pasted) -> Held | None:
    if errors.is_about_a_name(pasted.message):
        return None
    held = raisers(WRAPPERS.sub("", pasted.message))
    # Compiled code has no frames, and the compiler adds the program's after its own.
    is_elsewhere = pasted.frames and not pasted.was_raised_in(BASE) and "from user code" not in pasted.message
    return held if held and (held.where in LIBRARIES or not is_elsewhere) else None


def _line(pasted: Pasted) -> Held | None:
    if not pasted.was_raised_in(BASE) or PASSES_ON.search(pasted.last_file):
        return None
    code = pasted.last_frame.splitlines()[1:]
    marked = [found[1] for each in code if (found := re.match(r"(?:-+>|\u2502 \u2771) *\d+(.*)", each))]
    return next((holders(LINE, gist(each)) for each in marked or code), None)


def _lacking(held: Held, release: str) -> tuple[str | None, str | None]:
    """The nearest releases before and after this one that lack the text, if this one has it."""
    lacking = [each for each in census(BASE) if each not in held.releases and release in held.releases]
    before = [each for each in lacking if release_key(each) < release_key(release)]
    return before[-1] if before else None, next(iter(lacking[len(before) :]), None)
