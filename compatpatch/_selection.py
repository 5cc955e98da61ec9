"""Which patches are turned on: what the program asked for, within what the environment allows."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ._catalogue import Catalogue, Patterns, as_patterns, matches
from ._settings import DISABLE, ONLY, Settings


@dataclass(frozen=True)
class Selection:
    settings: Settings
    strict: bool = False
    rules: tuple[tuple[str, str | None], ...] = ()
    """Patterns, each with the reason why its patches are off, or None for on. The last that matches holds."""

    def turn_on(self, catalogue: Catalogue, patterns: Patterns) -> Selection:
        patterns = as_patterns(patterns)
        chosen = catalogue.choose(patterns)
        return self._with([*patterns, *sorted(catalogue.with_requirements(chosen) - chosen)], None)

    def turn_off(self, catalogue: Catalogue, patterns: Patterns, reason: str) -> Selection:
        patterns = as_patterns(patterns)
        catalogue.choose(patterns)
        return self._with(patterns, reason)

    def reasons_off(self, catalogue: Catalogue) -> dict[str, str]:
        """Map the id of each patch that is off to the reason."""
        only = self.settings.only or ("*",)
        allowed = catalogue.with_requirements(p.id for p in catalogue if any(matches(p.id, o) for o in only))
        off: dict[str, str] = {}
        for patch in catalogue:
            if any(matches(patch.id, pattern) for pattern in self.settings.disable):
                off[patch.id] = f"turned off by {DISABLE}"
            elif patch.id not in allowed:
                off[patch.id] = f"not chosen by {ONLY}"
            elif reason := next((r for p, r in reversed(self.rules) if matches(patch.id, p)), "not applied"):
                off[patch.id] = reason
        return off

    def _with(self, patterns: list[str], reason: str | None) -> Selection:
        kept = [rule for rule in self.rules if rule[0] not in patterns]
        return replace(self, rules=(*kept, *((pattern, reason) for pattern in patterns)))
