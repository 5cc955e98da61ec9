"""Works out what is being asked about, and gathers the answers."""

from __future__ import annotations

import builtins
import re
from collections.abc import Mapping

from .._census.drift import Use
from .._engine import api
from .._engine.errors import UsageError, did_you_mean
from ..patches._census.spellings import DEPRECATED, OPERATOR
from . import ASSUMING, Answer, causes, changes, errors, names, operators, patches, search
from .pasted import take_apart

_MOST_ANSWERS = 5
_NAME = re.compile(r"([\w.]{1,200}|aten::[\w.]{1,200})(?:\((?:(\w+)(?:=([^,()]*))?|.*)\)| (\w+)=?)?")


def explain(
    question: str, releases: Mapping[str, str], *, is_installed: bool, is_default: bool = False
) -> list[Answer]:
    """`is_installed` says that the releases are this environment's own, so that a trial here can answer too.

    `is_default` says that they are neither installed nor asked for, so that the error may come from any.
    """
    pasted, earlier = take_apart(question)
    word = pasted.message.strip("' .,;:")
    if not word and not pasted.frames:
        raise UsageError("Nothing to explain. Give a patch id, a name or an error, or pipe a traceback in.")
    if found := patches.by_id(word):
        return [patches.describe(patch, releases, is_installed) for patch in found]
    is_exception = (pasted.has_error and hasattr(builtins, word)) or re.match(r"[\w.]+(Error|Exception)\(", word)
    is_error = pasted.frames or errors.is_about_a_name(word) or is_exception
    named = None if is_error else _NAME.fullmatch(word)
    if named and (not named[4] or "." in named[1]):
        answers = _of_a_name(named[1], named[2] or named[4], named[3], releases, is_installed)
    else:
        answers = causes.describe(pasted, releases, is_installed, is_default)
        told = {answer.title for answer in answers}
        answers += [
            answer.as_guess("that this, from earlier in the log, led to the last error.")
            for answer in (causes.describe(earlier, releases, is_installed, is_default) if earlier.lines else [])
            if answer.is_known and answer.title not in told
        ]
    return list({answer.title: answer for answer in answers}.values())[:_MOST_ANSWERS]


def _of_a_name(
    name: str, keyword: str | None, value: str | None, releases: Mapping[str, str], is_installed: bool
) -> list[Answer]:
    if OPERATOR.search(name) and (answers := operators.describe(name, releases, is_installed)):
        return answers
    if deprecated := [old for old in DEPRECATED if old == name or ("torch." not in name and old.endswith(f".{name}"))]:
        return [names.describe_deprecated(min(deprecated, key=len))]
    uses = search.named(name)[:_MOST_ANSWERS]
    with_keyword = [use._replace(keyword=keyword, value=value or None) for use in uses if keyword]
    # `f(x)` may name a parameter or be a call.
    uses = list(filter(search.is_recorded, with_keyword)) or (with_keyword[:1] if value is not None else []) or uses
    known = changes.named({keyword} if keyword else {name, name.rpartition(".")[2]})
    if name.isidentifier() and not keyword and not known:
        uses += search.changing(name)[:_MOST_ANSWERS]
    answers = [names.describe(use, releases) for use in uses]
    if keyword and answers and not uses[0].keyword and search.signatures(uses[0]):
        assumed = f"that `{keyword}` is an argument. No recorded release has a parameter of that name."
        answers[0] = answers[0]._replace(facts=[(ASSUMING, assumed), *answers[0].facts])
    answers += [changes.describe(each, releases) for each in known]
    if not answers and name.isidentifier():
        answers = operators.describe(name, releases, is_installed, must_exist=False)
    if not answers and (unread := search.unread_part(Use(tuple(name.split("."))))):
        raise UsageError(f"{name!r} is not known, since the inside of {unread} is not recorded.")
    if not answers:
        choices = [*(status.id for status in api.status()), *search.similar(name)]
        raise UsageError(
            f"{name!r} is neither a patch nor a name in the recorded packages.{did_you_mean(name, choices)}"
        )
    return answers
