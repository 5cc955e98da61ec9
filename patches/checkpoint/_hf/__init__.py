"""Hugging Face checkpoints: folders of safetensors files. docs/checkpoints.md states the format."""

# Importing this applies the patches, which import the modules here. It must not find one of them half executed.
import torch.distributed.checkpoint  # noqa: F401
