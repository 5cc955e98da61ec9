"""Asks each source of knowledge about an error, and ranks what they say."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

from .._engine.patch import Patch
from ..patches._census.spellings import DEPRECATED, OPERATOR, SHARDING
from ..patches._stacks import BASE, VENDORS
from . import (
    ASSUMING,
    Answer,
    changes,
    errors,
    kernels,
    names,
    namesakes,
    operators,
    own,
    patches,
    search,
    symptoms,
    wording,
)
from .pasted import Pasted

_MOST_PATCHES = 5
_FEW_WORDS = 3  # as in "Segmentation fault: 11", which has many causes
_PATCH_ID = re.compile(r"(?<![\w.-])[a-z][a-z-]*\.[a-z][a-z0-9-]*(?![\w-]|\.\w)")


def describe(pasted: Pasted, releases: Mapping[str, str], is_installed: bool, is_default: bool) -> list[Answer]:
    """What is certain comes first, then what assumes something, then the guesses."""
    findings, text = _Findings(pasted, releases, is_installed, is_default), pasted.message
    findings.add_specific()
    findings.add_general()
    if findings.has_cause():
        findings.answers = [answer for answer in findings.answers if answer.is_known or answer.patches]
    else:
        findings.add_leads()
    if not findings.answers and not pasted.has_error and not errors.is_about_a_name(text):
        described = symptoms.described(text)
        findings.add_patches(described, is_sure=len(described) == 1 and len(text.split()) > _FEW_WORDS)
    return sorted(
        findings.answers, key=lambda each: (not each.is_known, each.is_known and each.facts[0][0] == ASSUMING)
    )


class _Findings:
    def __init__(self, pasted: Pasted, releases: Mapping[str, str], is_installed: bool, is_default: bool) -> None:
        self.pasted, self.releases, self.is_installed = pasted, releases, is_installed
        self.answers: list[Answer] = []
        self.shown = symptoms.shown(pasted)
        self.changes = changes.describe_causes(pasted, releases, is_default=is_default)
        complaints = () if any(each.overrules_names for each in self.changes) else errors.complaints(pasted)
        self.names = {
            each: names.describe_complaint(each, releases, is_default=is_default) for each in dict.fromkeys(complaints)
        }
        self.vague = [
            answer for each, answer in self.names.items() if not answer.is_known and not search.drifts(each.use)
        ]
        """Guesses at a name that is the same in every release."""

    def has_cause(self) -> bool:
        return any(answer.is_known for answer in self.answers)

    def add_specific(self) -> None:
        """What the error pins down: a frame, an operator, a name, a patch's symptom or a kernel."""
        pasted, text = self.pasted, self.pasted.message
        # torch's own code uses only what it has, so other code that misses a name was written for another release.
        is_lacking = not pasted.was_raised_in(BASE) and any(
            names.is_lacking(each, self.releases) for each in self.names
        )
        for change, answer in self.changes.items():
            outranks_names = change.patches or (change.releases and self.names)
            if change.last_frame or (outranks_names and not is_lacking):
                self.answers.append(answer)
        has_change = any(answer.is_known for answer in self.changes.values())
        if OPERATOR.search(text) and SHARDING.search(f"{text} {pasted.frames}") and not has_change:
            self.answers += operators.describe(text, self.releases, self.is_installed)
        self.answers += [answer for answer in self.names.values() if answer not in self.vague]
        for_torch = self.add_patches(each for each in self.shown if {each.package, *each.gate} <= {BASE, *VENDORS})
        if any(answer.is_known for answer in for_torch) and errors.is_about_a_name(text):
            # The patch knows better than the census, as a plug-in's does.
            self.answers = [answer for answer in self.answers if answer.patches]
        self.add_patches(self.shown)
        self.answers += kernels.describe(pasted, self.releases)

    def add_general(self) -> None:
        """What only its words suggest: our own messages, the likeness of a symptom, and the other changes."""
        pasted, text = self.pasted, self.pasted.message
        ours = own.describe(pasted) if own.was_raised_here(pasted) or not (self.answers or self.is_refusal()) else []
        self.answers += ours
        if ours or "ompatpatch" in text:
            self.add_patches(patch for word in _PATCH_ID.findall(text) for patch in patches.by_id(word))
        if not self.shown and not ours and all(each.raised_in for each in self.changes):
            resembled, has_every_word = symptoms.resembled(pasted)
            self.add_patches(resembled, "that the error is of the same kind as the one below.", is_sure=has_every_word)
        is_patched = any(answer.is_known and answer.patches for answer in self.answers)
        for change, answer in self.changes.items():
            says_no_patch_helps = change.releases and not change.patches
            if not (ours and change.is_about_others) and not (is_patched and says_no_patch_helps):
                self.answers.append(answer)
        old = [name for name in re.findall(r"[\w.]*\w", text) if name in DEPRECATED] if "deprecated" in text else []
        self.answers += map(names.describe_deprecated, old)

    def is_refusal(self) -> bool:
        """Whether this release is known to raise the error itself, although a backport may have the same words."""
        return any(change.releases and answer.is_known for change, answer in self.changes.items())

    def add_leads(self) -> None:
        """For an error of no known cause."""
        if len(self.vague) == len(self.names):
            self.answers += namesakes.describe(self.pasted, self.releases)
        self.answers += self.vague
        dated, is_gone = wording.describe(self.pasted, self.releases)
        is_first = is_gone and not any(change.assumes for change in self.changes)
        self.answers = dated + self.answers if is_first else self.answers + dated

    def add_patches(self, found: Iterable[Patch], *assumed: str, is_sure: bool = True) -> list[Answer]:
        """Leaves out those that an answer tells of already, and returns what it adds."""
        told = {patch for answer in self.answers if answer.is_known for patch in answer.patches}
        added = []
        for patch in [each for each in found if each.id not in told][:_MOST_PATCHES]:
            doubt = symptoms.doubt(patch, self.pasted)
            answer = patches.describe(
                patch, self.releases, self.is_installed, is_blamed=True, assumed=() if doubt else assumed
            )
            added.append(answer.as_guess(doubt) if doubt else answer._replace(is_known=answer.is_known and is_sure))
        self.answers += added
        return added
