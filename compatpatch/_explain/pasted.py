"""Takes a pasted log apart into what its errors say and where they were raised."""

from __future__ import annotations

import re
from itertools import islice
from typing import NamedTuple

from ..patches._census.spellings import LAUNCHER, QUOTES_FRAMES

_LAST_CHARACTERS = 200_000  # of a long log, the end holds the error
_COMPILERS_ERROR = re.compile(r"(?<=\d: )(?:fatal )?error: .{0,500}(?:\n.{0,500}){0,2}")
_MOST_COMPILERS_ERRORS = 5  # but a C++ compiler goes on with pages of warnings
_LONG_WORD = re.compile(
    r"(?<![\w.])([\w.]{1000})[\w.]+"
)  # such as a dump of bytes, over which patterns would take minutes
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
# As torchrun, Slurm, Ray, vLLM, torch's logging and pytest start their lines.
_PREFIX = re.compile(
    r"^(?:[ \t]*(?:(?:[\w.-]{1,80}: )?\[\w+\]:|\d+: (?=[\[ A-Z])|\(\w[^()\n]{0,80}pid=\d+[^()\n]{0,40}\)"
    r"|ERROR [\d :-]+\[[\w./:]+\]|[EW]\d{4} [\d:. ]+[\w/]+\.py:\d+\]))+ ?"
    r"|^E {2,}",
    re.MULTILINE,
)
_QUOTES = str.maketrans({**dict.fromkeys('\u2018\u2019\u201c\u201d"`', "'"), "\ufeff": ""})
_ESCAPED_QUOTE = re.compile(r"\\'|&(?:quot|apos|#39|#x27);")
_START = "Traceback (most recent call last)"
_HANDLED = "During handling of the above exception, another exception occurred"
_LEAD = re.compile(rf"^(.{{1,200}}?)(?:{re.escape(_START)}|  File '.{{1,500}}', line \d)", re.MULTILINE)
_MOST_LEADS = 8
_FRAME = re.compile(
    r"^([ \t]*)File '(?P<python>.{1,500})', line \d+(?:, in \S+)?[ \t]*(?:\n\1[ \t]+(?![\w.]+Error: )\S.*)*$"
    r"|^[ \t]*(?P<pytest>\S{1,500}\.py):\d+(?:: in \S+|,? (?:in )?\w+)(?:\n {4}(?![ \w.]+Error: ).*)*$"
    r"|^(?:File (?P<ipython>\S{1,500}\.py):\d+|Cell In ?\[\d+\]).*(?:\n(?:-*> *| +)[\d(].*)*$"
    r"|^\u2502 (?P<rich>\S{1,500}\.py):\d+ in .*(?:\n\u2502(?! \S+\.py:).*)*$",
    re.MULTILINE,
)
_HEAD = r"File '[^'\n]{1,500}', line \d+"
_RANKS = r"[ \t]{1,40}(?:\[\w+\]: ?){0,3} {0,40}"
_CODE = r"(?!\w*Error)(?:(?:raise|return|assert|from|import|if|for|with) |[\w.\[\], ]{1,200}(?: = |\(|\w\[))"
_REPAIRS = [
    (re.compile(r" \[repeated \d+x across cluster\]"), ""),
    (re.compile(rf"({_HEAD},)[ \t]*\n[ \t]*(?=in \S+$)", re.MULTILINE), r"\1 "),
    (re.compile(rf"(?<=\S){_RANKS}(?={_HEAD})"), "\n"),
    (
        re.compile(rf"(?m)^([ \t]*)({_HEAD}, in \S+){_RANKS}(?=\S)(.*?)(?:{_RANKS}(?=[\w.]+Error(:|$))|$)"),
        r"\1\2\n\1  \3\n",
    ),
    (re.compile(rf"(?m)^([ \t]*)({_HEAD}.*)\n\1(?={_CODE})"), r"\1\2\n\1  "),
]
"""For a traceback that has lost its line breaks or its indentation, as in a chat or a bug report."""
_BEGINNING = re.compile(rf"{re.escape(_START)}|{_FRAME.pattern}|^[\w.]+Error: ", re.MULTILINE)
_ERROR = re.compile(r"\w(Error|Exception)\b")
_OTHER_EXCEPTION = re.compile(r"^[ \t]*(\w+\.)*[A-Z][a-z]+(?:[A-Z]\w+(:|$)|: )", re.MULTILINE)
_RAISE = re.compile(r"raise (?P<kind>[\w.]+)\( ?[fr]?'(?P<raised>.*)|assert .*?(?:, (?:\( ?)?[fr]?'(?P<asserted>.*)|$)")
_WARNING = re.compile(r"^.*(Warning: |\bWARNING\b).*$", re.MULTILINE)


class Pasted(NamedTuple):
    lines: list[str]
    """Without the frames of tracebacks, and without warnings if there is an error."""
    frames: str
    """Their files and lines of code."""
    last_frame: str = ""
    last_file: str = ""
    """That of the last frame, with forward slashes."""
    cut_off_at: str = ""
    """The code of the last frame, if no exception follows it."""
    compilers_frame: str = ""
    """The last before those that the compiler quotes in its message."""

    def was_raised_in_a_library(self) -> bool:
        return bool(re.search(r"/(site|dist)-packages/", self.last_file))

    def was_raised_in(self, package: str) -> bool:
        return f"/{package.replace('.', '/')}/" in f"/{self.last_file}"

    @property
    def message(self) -> str:
        return " ".join(self.lines)

    @property
    def has_error(self) -> bool:
        return any(map(_ERROR.search, self.lines))


def take_apart(text: str) -> tuple[Pasted, Pasted]:
    """The last error; and what came before it, which is the program's output and the errors that it handled."""
    first_errors = islice(_COMPILERS_ERROR.finditer(text[:-_LAST_CHARACTERS]), _MOST_COMPILERS_ERRORS)
    text = "".join([*(f"CompileError: {each[0]}\n" for each in first_errors), text[-_LAST_CHARACTERS:]])
    text = _LONG_WORD.sub(r"\1", _COLOUR.sub("", text))
    if "\n" not in text.strip() and re.search(r'\\n +File \\?"', text):  # a traceback inside a string
        text = text.replace("\\n", "\n")
    text = _without_prefixes("\n".join(_ESCAPED_QUOTE.sub("'", text.translate(_QUOTES)).splitlines()))
    for pattern, repair in _REPAIRS:
        text = pattern.sub(repair, text)
    handled, _, text = text.rpartition(_HANDLED)
    if not _ERROR.search(text):
        handled, text = "", f"{handled}\n{text}".strip("\n")
    start = _BEGINNING.search(text)
    output, rest = (text[: start.start()], text[start.start() :]) if start else ("", "")
    if _ERROR.search(rest) and not _ERROR.search(output):
        return _split(rest), _split(f"{handled}\n{output}")
    return _split(text), _split(handled)


def _without_prefixes(text: str) -> str:
    """Whatever stands before the lines of a traceback, such as a time or a host, stands before its message too."""
    leads = dict.fromkeys(re.sub(r"\d+", "0", lead) for lead in _LEAD.findall(text) if re.search(r"[\d|]", lead))
    for lead in sorted(leads, key=len)[:_MOST_LEADS]:
        text = re.sub("(?m)^" + re.escape(lead).replace("0", r"\d+"), "", text)
    return _PREFIX.sub("", text)


def _split(text: str) -> Pasted:
    frames, rest = list(_FRAME.finditer(text)), _FRAME.sub("", text)
    without_warnings = _WARNING.sub("", rest)
    lines = (without_warnings if _ERROR.search(without_warnings) else rest).splitlines()
    lines = list(dict.fromkeys(" ".join(line.split()) for line in lines if line.strip()))
    # The launcher's traceback follows that of the rank which failed.
    last = next((frame for frame in reversed(frames) if not LAUNCHER.search(frame[0])), None)
    file = next(filter(None, last.groupdict().values()), "") if last else ""
    code = _cut_off_code(last) if last else ""
    quoting = QUOTES_FRAMES.search(text)
    own = [frame[0] for frame in frames if quoting and frame.start() < quoting.start()]
    return Pasted(
        lines + _error_raised_by(code),
        "\n".join(frame[0] for frame in frames),
        last[0] if last else "",
        file.replace("\\", "/"),
        code,
        own[-1] if own else "",
    )


def _cut_off_code(frame: re.Match[str]) -> str:
    after = frame.string[frame.end() :]
    if _ERROR.search(after) or _OTHER_EXCEPTION.search(after):
        return ""
    return " ".join(line.strip() for line in frame[0].splitlines()[1:] if line.strip(" \t^~"))


def _error_raised_by(code: str) -> list[str]:
    """The line that Python would have printed next, as far as the code spells it."""
    if not (found := _RAISE.match(code)):
        return []
    message = re.sub(r"' [fr]?'|'[ ,)]*$", "", found["raised"] or found["asserted"] or "")
    return [f"{found['kind'] or 'AssertionError'}: {message}".strip(": ")]
