"""`compatpatch scan`."""

from __future__ import annotations

import argparse
import contextlib
from collections.abc import Callable, Iterator

from rich.progress import BarColumn, Progress, TextColumn

from .._census.releases import chosen_releases, installed_release
from .._scan.files import find_files, programs_among
from .._scan.findings import Scanned, scan_files
from .._scan.programs import follow_imports
from .._scan.source import MAX_MEGABYTES
from .._scan.summary import summarise
from .._scan.text import lines
from .._scan.walker import MAX_NESTING
from ..patches._stacks import VENDORS
from ._options import add_release_options
from ._output import console, print_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", metavar="PATH", help="a file, notebook, folder or installed package")
    add_release_options(parser)
    parser.add_argument("--all", action="store_true", help="list every use that differs between releases")
    text = "take each file or module for a program, and scan the libraries that it imports too"
    parser.add_argument("--follow", action="store_true", help=text)
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.epilog = (
        "Exits with 1 if the release lacks a name that is used, no patch covers it and no guard protects it. "
        f"A file with a syntax error, more than {MAX_MEGABYTES} MB of code or more than {MAX_NESTING} levels of "
        "nesting is named and skipped."
    )


def run(options: argparse.Namespace) -> int:
    releases, notes = chosen_releases(vars(options))
    start = follow_imports(programs_among(options.paths)) if options.follow else None
    files, skipped = find_files([*options.paths, *(start.libraries if start else ())])
    with _progress(len(files)) as advance:
        summary = summarise(releases, advance(scan_files(sorted(files))), skipped, start.files if start else None)
    if start:
        absent = {package for package in VENDORS if not (getattr(options, package, None) or installed_release(package))}
        given = set(find_files(options.paths)[0])
        used = {each.drift.package for each in summary.findings if each.file in given}
        summary = summary.without(absent - start.packages - used)
    for note in notes:
        console(stderr=True).print(note, soft_wrap=True)
    if options.json:
        print_json(summary.as_dict())
    else:
        out = console()
        for style, line in lines(summary, with_all=options.all):
            out.print(line, style=style or None, soft_wrap=True) if out.is_terminal else print(line)
    return 1 if summary.uncovered() else 0


@contextlib.contextmanager
def _progress(total: int) -> Iterator[Callable[[Iterator[Scanned]], Iterator[Scanned]]]:
    errors = console(stderr=True)
    if not errors.file.isatty():
        yield iter
        return
    columns = TextColumn("Scanning"), BarColumn(), TextColumn("{task.completed}/{task.total} files")
    # Without a thread that redraws, since the workers are forked.
    with Progress(*columns, console=errors, transient=True, auto_refresh=False) as progress:
        task, step = progress.add_task("", total=total), max(total // 100, 1)

        def advance(results: Iterator[Scanned]) -> Iterator[Scanned]:
            for done, scanned in enumerate(results, 1):
                progress.update(task, completed=done, refresh=done % step == 0)
                yield scanned

        yield advance
