"""Serves as `torch.distributed.checkpoint.hf_storage`."""

from .reader import HuggingFaceStorageReader
from .writer import HuggingFaceStorageWriter

__all__ = ["HuggingFaceStorageReader", "HuggingFaceStorageWriter"]
