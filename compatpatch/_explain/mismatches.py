"""Which releases an error of packages that do not fit each other is about."""

from __future__ import annotations

import re
from collections.abc import Iterator

from .._census import digests
from .._census.index import census, expand, release_key
from .._census.releases import in_words, nearest_to
from ..patches._census.causes.builds import BUILT_FOR, COMPANIONS, MAXIMUM, MINIMUM, STRINGS, SYMBOL
from ..patches._stacks import BASE
from .pasted import Pasted


def facts(pasted: Pasted, release: str) -> Iterator[tuple[str, str]]:
    text = pasted.message
    symbol = re.search(SYMBOL, text, re.IGNORECASE)
    held = digests.holders(digests.SYMBOL, symbol[1]) if symbol else None
    if held and release not in held.releases:
        yield "Built for", f"one of {in_words(BASE, held.releases)}, whose default wheels have the symbol."
    elif symbol and (alike := _of_its_abi(symbol[1])) and release not in alike:
        yield "Built for", f"the C++ ABI of the default wheels of {in_words(BASE, alike)}."
    elif built := BUILT_FOR.search(text):
        named = sorted(set(re.findall(r"(?<![\d.])[12]\.\d{1,2}\b", built[1])), key=release_key)
        yield "Built for", f"{BASE} {', '.join(named)}."
    elif (asked := MINIMUM.search(text)) and not MAXIMUM.search(text):
        minimum = next(filter(None, asked.groups()))
        is_met = release_key(release) >= release_key(minimum)
        yield "Asks for", f"{BASE} {minimum} or later."
        yield "Here", f"{BASE} {release} {'would do, so the error is from an earlier one' if is_met else 'is too old'}."
    where = f"{text} {pasted.last_file}".lower()
    for package, versions in COMPANIONS.items():
        if package in where:
            nearest = nearest_to(release, versions)
            caveat = "" if nearest == release else f" None is recorded for {BASE} {release}."
            yield "Pairs", f"{BASE} {nearest} goes with {package} {versions[nearest]}.{caveat}"


def _of_its_abi(symbol: str) -> list[str]:
    runs = next((runs for spelling, runs in STRINGS.items() if re.search(spelling, symbol)), None)
    return list(expand(runs, list(census(BASE)))) if runs else []
