"""Serves as `torch.distributed.checkpoint._hf_storage`, which only torch 2.7 has."""

from torch.distributed.checkpoint import hf_storage

_HuggingFaceStorageReader = hf_storage.HuggingFaceStorageReader
_HuggingFaceStorageWriter = hf_storage.HuggingFaceStorageWriter
