"""The answer for a name or a parameter: which releases have it, what changed, and whether a patch covers it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from .._census.drift import COVERED, MISSING, PRESENT, Drift, Use, Verdict, drift_of, kind_of, newest_spelling
from .._census.lent import loans
from .._census.releases import in_words, nearest_to
from ..patches._census.causes.changes import SAVED
from ..patches._census.spellings import DEPRECATED
from . import ASSUMING, TURN_ON, Answer, labelled, search
from .errors import Complaint
from .patches import turned_off


def describe(use: Use, releases: Mapping[str, str], *, with_parameters: bool = True) -> Answer:
    drift, unchecked = _listed(use)
    package, release = drift.package, releases[drift.package]
    verdict, native, covered = drift.verdicts[release], drift.releases(PRESENT), drift.releases(COVERED)
    signatures, wrappers = search.signatures(use), search.wrappers(use, release)
    changed = list(_parameter_history(use)) if with_parameters else []
    facts = [("Native", f"in {in_words(package, native)}.")]
    facts += [("", f"In {in_words(package, unchecked)}, it goes to `**kwargs`.")] if unchecked else []
    facts += labelled("Changed", [*_history(drift), *changed, *search.rows_about(use)])
    if release in signatures and (changed or (use.keyword and verdict.status == MISSING)):
        facts += [("Signature", f"{signatures[release].text} in {package} {release}")]
    ids = dict.fromkeys(patch for each in covered for patch in drift.verdicts[each].patches)
    if covered:
        facts += [("Patched", f"on {in_words(package, covered)}{', by ' * bool(ids)}{', '.join(ids)}.")]
    if changed and wrappers and not use.keyword:
        facts += [
            (
                "" if covered else "Patched",
                f"on {package} {release}, {', '.join(wrappers)} accepts more ways to call it.",
            )
        ]
    for loan in loans().get(drift.name, ()):
        kind = "it" if loan.works else "a stand-in, which raises when used,"
        facts += [("Libraries", f"{loan.patch} gives {kind} to {' and '.join(sorted(loan.libraries))}.")]
    here = {
        PRESENT: f"{package} {release} has it.",
        COVERED: f"{package} {release} lacks it, and the patch {', '.join(verdict.patches) or 'for it'} covers it.",
        MISSING: f"{package} {release} lacks it, and {verdict.note or 'no patch covers it'}.",
    }
    if release in unchecked:
        here[MISSING] = f"{package} {release} takes any keyword. What it does with this one is not recorded."
    advice = [] if release in unchecked else _advice(use, drift, release)
    if any("changed the default" in sentence for sentence in changed):
        advice += ["Give a parameter whose default changed explicitly, and it means the same on every release."]
    facts += [("Here", here[verdict.status]), *labelled("What to do", advice)]
    return Answer(drift.name, facts, (*ids, *wrappers))


def describe_complaint(complaint: Complaint, releases: Mapping[str, str], *, is_default: bool = False) -> Answer:
    """As `describe`, for a name that an error has found lacking. `is_default` says that nobody chose the releases."""
    package = complaint.use.parts[0]
    use = search.as_spelled_in(complaint.use, releases[package])
    if unread := search.unread_part(use):
        facts = [("Native", f"Not known, since the inside of {unread} is not recorded.")]
        return Answer(".".join(use.parts), facts, is_known=False)
    goes_with_its_class = use.instance_of and search.is_recorded(use) and not search.drifts(use)
    if goes_with_its_class and drift_of(use).releases(MISSING, COVERED):
        facts = [("Native", "in every recorded release that has its class.")]
        facts += [("What to do", "Check that the code which sets it has run.")]
        return Answer(".".join(use.parts), facts).as_guess("that the class is torch's.")
    answer, drift = describe(use, releases, with_parameters=complaint.is_about_arity), drift_of(use)
    lacking, release, advice = drift.releases(MISSING, COVERED), releases[package], []
    if complaint.is_about_arity:
        if len(texts := {each.text for each in search.signatures(use).values()}) == 1:
            same = (
                "Signature",
                f"{texts.pop()} in each of them. Code that calls it otherwise may be for an older one.",
            )
            answer = answer._replace(facts=[answer.facts[0], same, *answer.facts[1:]])
        elif complaint.is_a_slip:
            answer = Answer(answer.title, [answer.facts[0], ("Signature", "Each of them needs the same arguments.")])
        advice = [TURN_ON] if search.wrappers(use, release) and not complaint.is_a_slip else []
        advice += [f"{'Or call' if advice else 'Call'} it with the parameters that this release has."]
    elif not lacking and not search.is_recorded(use):
        return answer.as_guess("that the error means this function.")
    elif not lacking:
        older = f"a {package} older than {next(iter(drift.verdicts))}"
        other = "another function of this name" if use.keyword else "a build without CUDA, `distributed` or this part"
        advice = [f"The error comes from {older}, or from {other}."]
        if use.instance_of and search.is_state(use):
            advice = [f"The `__init__` that sets it has not run, or the object is from {older}."]
        elif kind_of(use) == "module" and use.is_import:
            advice += [f"Or the program runs on another Python than the one that has your {package}."]
        elif kind_of(use) == "module":
            advice = [f"Write `import {drift.name}`, which its package may not do. Otherwise:", *advice]
    elif release not in lacking:
        source = "The error, or a file that was loaded," if complaint.is_stored else "The error"
        nearest = nearest_to(release, lacking)
        advice = [f"{source} comes from {in_words(package, lacking)} or an older one. On {package} {nearest}:"]
        advice += [f"  {each}" for each in _advice(use, drift, nearest) if each not in _advice(use, drift, release)]
        if use.keyword or (use.instance_of and search.is_state(use)):
            advice += [
                f"If it does come from {package} {release}, a library overrides or replaces this part of {package}, "
                "and was written for one of those. Update the library, or move to such a release."
            ]
    advice += SAVED if complaint.is_stored and lacking else ()
    is_continued = any(label == "What to do" for label, _ in answer.facts)
    assumed = labelled(ASSUMING, [complaint.assumption] if complaint.assumption else [])
    facts = [*assumed, *answer.facts, *labelled("" if is_continued else "What to do", advice)]
    # An assumption is safe only if what it leads to would explain the error.
    explains = release in lacking or not lacking or complaint.is_stored or complaint.is_about_arity or use.keyword
    is_safe = not assumed or (search.is_recorded(use) and bool(explains or (is_default and complaint.needs_no_release)))
    return answer._replace(facts=facts, is_known=is_safe and not complaint.is_guess)


def is_lacking(complaint: Complaint, releases: Mapping[str, str]) -> bool:
    """Whether other releases have the name, and the one that is asked about does not."""
    release = releases[complaint.use.parts[0]]
    use = search.as_spelled_in(complaint.use, release)
    return search.drifts(use) and release not in drift_of(use).releases(PRESENT)


def _listed(use: Use) -> tuple[Drift, list[str]]:
    """The verdicts, by which `**kwargs` does not count as having a keyword; and the releases that have only that."""
    drift, signatures = drift_of(use), search.signatures(use) if use.keyword else {}
    unchecked = [each for each, own in signatures.items() if own.takes_any_keyword and use.keyword not in own.keywords]
    return drift._replace(verdicts={**drift.verdicts, **dict.fromkeys(unchecked, Verdict(MISSING))}), unchecked


def _history(drift: Drift) -> Iterator[str]:
    native, releases = drift.releases(PRESENT), list(drift.verdicts)
    for before, release in zip(releases, releases[1:]):
        if (before in native) != (release in native):
            came = "is the first release that has it." if release == native[0] else "brought it back."
            yield f"{drift.package} {release} {'removed it.' if before in native else came}"


def _parameter_history(use: Use) -> Iterator[str]:
    """A sentence for each release that changed the signature. Of one keyword, only its default."""
    signatures = list(search.signatures(use).items())
    for (_, old), (release, new) in zip(signatures, signatures[1:]):
        changes = [
            f"changed the default of `{name}` from {old.defaults[name]} to {default}"
            for name, default in new.defaults.items()
            if old.defaults.get(name, default) != default and use.keyword in (None, name)
        ]
        added = set() if old.takes_any_keyword else new.names - old.names
        removed = set() if new.takes_any_keyword else old.names - new.names
        for verb, names in () if use.keyword else (("added", added), ("removed", removed)):
            changes += [f"{verb} {', '.join(f'`{name}`' for name in sorted(names))}"] if names else []
        if not changes and not use.keyword and (old.positional, old.required) != (new.positional, new.required):
            changes = ["changed which parameters are positional or required"]
        if changes:
            yield f"{use.parts[0]} {release} {'; '.join(changes)}."


def _advice(use: Use, drift: Drift, release: str) -> list[str]:
    verdict, releases, package = drift.verdicts[release], list(drift.verdicts), drift.package
    native, workable = drift.releases(PRESENT), drift.releases(PRESENT, COVERED)
    advice = [turned_off(verdict.patches) or TURN_ON] if verdict.status == COVERED else []
    if verdict.status == MISSING:
        later = [each for each in native if releases.index(each) > releases.index(release)]
        otherwise = "leave the keyword out" if use.keyword else "guard the use"
        if kind_of(use) == "foreign":
            advice += ["The module only imported it from another package. Import it from there."]
        advice += [f"Move to {package} {later[0] if later else native[-1]}, or {otherwise}."] if native else []
        advice += [f"With compatpatch it works on {in_words(package, workable)}."] if workable != native else []
        if not workable:
            advice += [
                f"Check the spelling. The code may be for a {package} before {releases[0]} or after {releases[-1]}, "
                f"or for {'a subclass' if use.instance_of or use.keyword else 'a package'} that adds it."
            ]
        advice += [
            f"{package} {release} has {other}, which may be the same." for other in search.namesakes(use, release)
        ]
    spelling = newest_spelling(use) if releases[-1] not in native else None
    return advice + ([f"{package} {releases[-1]} calls it {spelling}."] if spelling else [])


def describe_deprecated(name: str) -> Answer:
    advice = [
        f"Write {DEPRECATED[name].replacement}.",
        "`compatpatch scan --all` shows each call with its arguments translated.",
    ]
    return Answer(name, [("Native", "in every recorded release, and deprecated."), *labelled("What to do", advice)])
