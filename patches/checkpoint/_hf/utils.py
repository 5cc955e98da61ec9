"""Serves as `torch.distributed.checkpoint._hf_utils`: the format's constants and helpers under torch's names."""

from __future__ import annotations

import json
from typing import IO, Any

import torch

from . import codec, contents, folder, reader

FILE_NAME = "model-{cpt_idx}-of-{num_files}"
SHARDED_FILE_NAME = "shard-{shard_idx}-" + FILE_NAME
SHARDED_DIR_NAME = folder.SHARDS_FOLDER
SUFFIX = folder.SUFFIX
_metadata_fn = folder.INDEX

NUM_BYTES_FOR_HEADER_LEN = codec.LENGTH_BYTES
DEFAULT_EXTRA_METADATA_KEY = codec.METADATA
DTYPE_KEY, SHAPE_KEY, DATA_OFFSETS_KEY = codec.ENTRY_KEYS
DATA_KEY = "data"
DTYPE_MAP = codec.DTYPES
FORMAT_KEY, FORMAT_VALUE = "format", "pt"
DCP_VERSION_KEY, HF_DCP_VERSION = "DCP_VERSION", 1.0
CUSTOM_METADATA_KEY = DCP_SHARDING_INFO_KEY = contents.SHARDING_KEY
SAVED_OFFSETS_KEY = contents.OFFSETS_KEY

_HFStorageInfo = reader.StorageInfo
_gen_file_name = folder.file_name


def _get_safetensors_file_metadata(file_bytes: IO[bytes]) -> tuple[Any, int]:
    """The header as it is stored, and the position at which the data starts."""
    length = int.from_bytes(file_bytes.read(codec.LENGTH_BYTES), "little")
    return json.loads(file_bytes.read(length)), codec.LENGTH_BYTES + length


def _get_dtype(dtype_str: str) -> torch.dtype:
    return codec.dtype_of(dtype_str, "tensor")


def _get_dcp_custom_metadata(metadata: Any) -> Any:
    return json.loads(metadata.get(codec.METADATA, {}).get(contents.SHARDING_KEY, "null"))
