"""`compatpatch enable`."""

from __future__ import annotations

import argparse

from .._site import enable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Writes one .pth file to site-packages. Processes that are already running are not affected."


def run(options: argparse.Namespace) -> int:
    print(f"Wrote {enable()}. Every Python of this environment now starts with the patches on.")
    return 0
