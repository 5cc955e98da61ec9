"""The causes of errors that no name or signature shows. For `explain`.

A test runs a program for each of the limits and checks on every release, and looks in every wheel for each bug's sign.
"""

from __future__ import annotations

from typing import NamedTuple


class Change(NamedTuple):
    title: str
    errors: str
    """A pattern for its errors and warnings, in any case, in which every kind of quote is ``'``."""
    what: str
    advice: tuple[str, ...]
    since: str | None = None
    """The first release with the new behaviour."""
    names: str = ""
    """The words under which it is asked about."""
    raised_in: str = ""
    """What a traceback's frames must show, since other code gives the same error. Without one, it is a guess."""
    last_frame: str = ""
    """A pattern for the file and code of the innermost frame. With it the cause is certain, and without it unlikely."""
    patches: str = ""
    """A pattern for the ids of the patches that deal with it."""
    unpatched: str = ""
    """The releases on which those patches do not help, as the index writes them."""
    is_about_others: bool = False
    """Whether an error of compatpatch's that reads alike is not meant."""
    overrules_names: bool = False
    """Whether the history of the name that the error misses is beside the point."""
    assumes: str = ""
    """Why it is only a guess."""
    releases: str = ""
    """Those on which it happens, as the index writes them. On any other, it is only a guess."""
    sign: tuple[str, str] | None = None
    """Files of the wheel, and a pattern that they match in just those releases. A test holds each wheel to it."""


def worded(title: str, words: str, files: str, releases: str, what: str, otherwise: str) -> Change:
    """A refusal that needs a GPU or several ranks, and so is known by the message that just these releases have."""
    return Change(title, words, what, (otherwise,), releases=releases, sign=(files, words))
