"""Reads from the files of a wheel, without importing it, the texts that an error may quote."""

from __future__ import annotations

import ast
import functools
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from compatpatch._census.digests import KERNEL, KEYWORD, LINE, MEMBER, MESSAGE, SYMBOL, gist
from compatpatch._census.index import is_internal, is_read, is_within
from compatpatch._census.messages import opening, wordings
from compatpatch.patches._census import RULES
from compatpatch.patches._census.quoted import DECLARATIONS, LIBRARIES, LINKED, NOT_MESSAGES, TRACED, UNQUOTED
from compatpatch.patches._stacks import BASE


class Text(NamedTuple):
    kind: str
    pieces: tuple[str, ...]
    """A message has one for each fixed part, and the others have one."""
    owner: str = ""
    """The class, function or operator that it belongs to."""


def texts_in_wheel(site: Path) -> Iterator[tuple[str, list[Text]]]:
    """By module or library."""
    for file in sorted((site / BASE).rglob("*.py")):
        module = ".".join(file.relative_to(site).with_suffix("").parts).removesuffix(".__init__")
        if not is_within(module, UNQUOTED):
            yield module, _in_source(module, file.read_text(encoding="utf-8"))
    for library in LIBRARIES:
        yield library, list(_in_library(site / BASE / "lib" / f"{library}.so"))
    yield RULES, list(_kernels((site / DECLARATIONS).read_text(encoding="utf-8")))


@functools.cache  # many files are the same in the next release
def _in_source(module: str, source: str) -> list[Text]:
    tree = ast.parse(source)
    openings = (tuple(filter(None, map(opening, pieces))) for _, pieces in wordings(tree))
    texts = [Text(MESSAGE, pieces) for pieces in openings if pieces]
    texts += _python_kernels(source)
    if is_internal(module) or not is_read(module):
        texts += _in_classes(tree)
    if is_within(module, TRACED):
        texts += _lines(tree, source.split("\n"))
    return texts


def _in_classes(tree: ast.Module) -> Iterator[Text]:
    """The index leaves these out. A name of one word would be taken for another's."""
    for cls in (node for node in tree.body if isinstance(node, ast.ClassDef)):
        methods = [node for node in cls.body if isinstance(node, ast.FunctionDef)]
        names = [method.name for method in methods]
        names += [ast.unparse(node.target) for node in cls.body if isinstance(node, ast.AnnAssign)]
        names += [
            node.attr
            for node in ast.walk(cls)
            if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self"
        ]
        yield from (Text(MEMBER, (name,), cls.name) for name in names if "_" in name.strip("_"))
        for method in methods:
            keywords = [each.arg for each in (*method.args.args, *method.args.kwonlyargs) if "_" in each.arg]
            yield from (Text(KEYWORD, (name,), f"{cls.name}.{method.name}") for name in keywords)


def _lines(tree: ast.Module, lines: list[str]) -> Iterator[Text]:
    """Those that a traceback can end in without a message of their own."""
    failing = (ast.Assert, ast.Attribute, ast.Call, ast.Compare, ast.Subscript)
    for number in {node.lineno for node in ast.walk(tree) if isinstance(node, failing)}:
        line = lines[number - 1]
        if re.match(r" {4,}(?! |raise |def |@|\w+: )", line) and (names := gist(line)):
            yield Text(LINE, (names,))


def _kernels(declarations: str) -> Iterator[Text]:
    for operator, body in re.findall(r"(?m)^- func: ([\w.]+).*((?:\n[ #].*)*)", declarations):
        keys = re.findall(r"\w+", " ".join(re.findall(r"(?m)^    ([A-Z][\w, ]+):", body)))
        for backend in keys:
            yield Text(KERNEL, (f"{RULES}::{operator} {backend}",), operator)


def _python_kernels(source: str) -> Iterator[Text]:
    for library, namespace in re.findall(r'(?m)^(\w+) = torch\.library\.Library\("(\w+)"', source):
        for operator, backend in re.findall(rf'library\.impl\({library}, "([\w.]+)", "(\w+)"', source):
            yield Text(KERNEL, (f"{namespace}::{operator} {backend}",), operator)


def _in_library(file: Path) -> Iterator[Text]:
    def binutils(*command: str) -> str:
        return subprocess.run([*command, file], capture_output=True, text=True, check=True).stdout

    offset, size = re.findall(r"\.rodata +PROGBITS +\w+ (\w+) (\w+)", binutils("readelf", "-SW"))[0]
    with file.open("rb") as library:
        library.seek(int(offset, 16))
        constants = library.read(int(size, 16)).split(b"\0")
    for text in (each.decode() for each in constants if each.isascii() and b" " in each):
        if not NOT_MESSAGES.search(text) and (start := opening(text)):
            yield Text(MESSAGE, (start,))
    for symbol in re.findall(r"(?m) [BDRT] (\w+)$", binutils("nm", "--dynamic", "--defined-only", "--no-sort")):
        if LINKED.match(symbol):
            yield Text(SYMBOL, (symbol,))
