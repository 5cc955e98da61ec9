from __future__ import annotations

import dataclasses
import os
from pathlib import Path
from typing import Any

import torch
from torch.distributed.checkpoint.default_planner import DefaultLoadPlanner
from torch.distributed.checkpoint.filesystem import FileSystemReader
from torch.distributed.checkpoint.metadata import (
    ChunkStorageMetadata,
    Metadata,
    MetadataIndex,
    StorageMeta,
    TensorProperties,
    TensorStorageMetadata,
)
from torch.distributed.checkpoint.planner import LoadPlan, LoadPlanner, ReadItem

from . import contents
from .folder import Folder, is_url
from .older_interface import accepts_older_arguments
from .threads import for_each


@dataclasses.dataclass
class StorageInfo:
    """A shard's entry in `Metadata.storage_data`."""

    relative_path: str
    shape: torch.Size
    dtype: torch.dtype


class HuggingFaceStorageReader(FileSystemReader):
    """Loads a folder of safetensors files, whole or sharded, into tensors and DTensors of any sharding."""

    _storage_options: dict[str, Any]

    @accepts_older_arguments
    def __init__(self, path: str | os.PathLike[str], thread_count: int = 1) -> None:
        super().__init__(path)
        self.thread_count = thread_count
        self.reset(path)

    def reset(self, checkpoint_id: str | os.PathLike[str] | None = None) -> None:
        super().reset()
        if checkpoint_id:
            self.path = checkpoint_id if is_url(checkpoint_id) else Path(checkpoint_id)
        self._stored: dict[str, contents.Stored] = {}

    def read_metadata(self) -> Metadata:
        folder = Folder(self.path, self._storage_options)
        self._scan(folder)
        return Metadata(
            state_dict_metadata={name: self._describe(name) for name in self._stored},
            planner_data={name: (name,) for name in self._stored},  # loading by key needs it
            storage_data={
                MetadataIndex(name, piece.offsets): StorageInfo(
                    folder.path_of(piece.file), torch.Size(piece.entry.shape), stored.dtype
                )
                for name, stored in self._stored.items()
                for piece in stored.pieces
            },
            storage_meta=StorageMeta(load_id=self.load_id),
        )

    def read_data(self, plan: LoadPlan, planner: LoadPlanner) -> torch.futures.Future[None]:
        folder = Folder(self.path, self._storage_options)
        if not self._stored:  # a subclass brought its own metadata
            self._scan(folder)
        self._check_shapes(planner)

        def load(item: ReadItem) -> None:
            name = item.storage_index.fqn
            offsets = [chunk + inside for chunk, inside in zip(item.storage_index.offset, item.storage_offsets)]
            target = planner.resolve_tensor(item).detach()
            if target.shape != item.lengths:
                raise ValueError(f"Cannot load {list(item.lengths)} of {name!r} into {list(target.shape)}.")
            self._read_into(target, folder, name, offsets)
            planner.commit_tensor(item, target)

        for_each(load, plan.items, self.thread_count)
        done = torch.futures.Future()
        done.set_result(None)
        return done

    def _scan(self, folder: Folder) -> None:
        self._stored = contents.scan(folder, contents.data_files(folder), contents.read_index(folder))

    def _describe(self, name: str) -> TensorStorageMetadata:
        stored = self._stored[name]
        chunks = [ChunkStorageMetadata(*map(torch.Size, piece.box)) for piece in stored.pieces]
        return TensorStorageMetadata(TensorProperties(dtype=stored.dtype), torch.Size(stored.shape), chunks)

    def _read_into(self, target: torch.Tensor, folder: Folder, name: str, offsets: list[int]) -> None:
        self._stored[name].read_into(target, folder, offsets)

    def _check_shapes(self, planner: LoadPlanner) -> None:
        """The default planner of old releases loads whatever overlaps, and leaves the rest as it was."""
        if type(planner).create_local_plan is not DefaultLoadPlanner.create_local_plan:
            return
        for name, value in planner.state_dict.items():
            saved = planner.metadata.state_dict_metadata.get(name)
            if saved and isinstance(value, torch.Tensor) and saved.size != getattr(value, "global_shape", value.size()):
                raise ValueError(f"Size mismatch for {name!r}: saved {list(saved.size)}, current {list(value.size())}.")
