"""Puts written files in the place of the folder's checkpoint, so that no reader takes a mixture for a whole."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping

from .contents import read_pieces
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
    for name in names:
        if name.endswith(PARTIAL) and FILE_NAME.fullmatch(name.removesuffix(PARTIAL)):
            folder.remove(name)
    if index is not None:
        with folder.create(INDEX) as stream:
            stream.write(json.dumps(index, indent=2).encode())
    folder.remove(MARKER)


def make_index(weight_map: Mapping[str, str], total_size: int) -> dict[str, object]:
    return {"metadata": {"total_size": total_size}, "weight_map": weight_map}


def mark_unfinished(folder: Folder) -> None:
    with folder.create(MARKER) as stream:
        stream.write(b"This checkpoint is being written, or its write was interrupted. Save it again.\n")


def superseded(folder: Folder, files: Collection[str], tensors: Collection[str]) -> list[str]:
    """The files of earlier saves that readers would take together with `files`.

    A model may be saved in several calls, some of its numbered files in each. The other calls' files stay.
    """
    series = {(bool(new["shard"]), new["total"]) for new in map(FILE_NAME.fullmatch, files) if new}

    def is_from_another_call(name: str, is_shard: bool, total: str) -> bool:
        try:
            return (is_shard, total) in series and not any(tensor in tensors for tensor in read_pieces(folder, name))
        except DamagedCheckpoint:
            return False

    earlier = [old for old in map(FILE_NAME.fullmatch, folder.names()) if old and old[0] not in files]
    return [old[0] for old in earlier if not is_from_another_call(old[0], bool(old["shard"]), old["total"])]
