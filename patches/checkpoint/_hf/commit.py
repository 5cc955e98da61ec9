"""Puts written files in the place of the folder's checkpoint, so that no reader takes a mixture for a whole."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping

from .contents import list_pieces
from .folder import FILE_NAME, INDEX, MARKER, PARTIAL, DamagedCheckpoint, Folder


def commit(
    folder: Folder,
    files: Collection[str],
    tensors: Collection[str],
    index: Mapping[str, object] | None,
    keep: Collection[str] = (),
) -> None:
    """Give the partial `files`, which hold `tensors`, their names. What they supersede goes, but for `keep`."""
    names = folder.names()
    if unseen := [file for file in files if file + PARTIAL not in names]:
        raise FileNotFoundError(f"{folder.path_of(unseen[0])} was written out of sight: all ranks must share {folder}.")
    mark_unfinished(folder)
    folder.remove(INDEX)
    for name in superseded(folder, files, tensors):
        if name not in keep:
            folder.remove(name)
    for file in files:
        folder.rename(file + PARTIAL, file)
    if index is not None:
        with folder.create(INDEX) as stream:
            stream.write(json.dumps(index, indent=2).encode())
    folder.remove(MARKER)


def make_index(weight_map: Mapping[str, str], total_size: int) -> dict[str, object]:
    return {"metadata": {"total_size": total_size}, "weight_map": weight_map}


def mark_unfinished(folder: Folder) -> None:
    with folder.create(MARKER) as stream:
        stream.write(b"This checkpoint's write is unfinished. Once it is saved again, this file can go.\n")


def superseded(folder: Folder, files: Collection[str], tensors: Collection[str]) -> list[str]:
    """The other files of the earlier saves whose place `files` and `tensors` take.

    A model may be saved in several calls, even at once, with some of its numbered files in each. Those files stay.
    """
    numbers = set(map(_number, files))
    stale: list[str] = []
    ties: dict[str, set[object]] = {}
    for name in folder.names():
        if FILE_NAME.fullmatch(name):
            try:
                pieces = list_pieces(folder, name)
                ties[name] = {*pieces, *(piece.save for piece in pieces.values() if piece.save)}
                continue
            except (DamagedCheckpoint, FileNotFoundError):
                pass
        if _number(name) in numbers:  # left by a write that failed
            stale.append(name)
    replaced: set[object] = set(tensors)
    while tied := [name for name in ties if name in files or not replaced.isdisjoint(ties[name])]:
        stale += tied
        replaced.update(*(ties.pop(name) for name in tied))
    return [name for name in stale if name.removesuffix(PARTIAL) not in files]


def _number(name: str) -> str | None:
    found = FILE_NAME.fullmatch(name.removesuffix(PARTIAL))
    return found["number"] if found else None
