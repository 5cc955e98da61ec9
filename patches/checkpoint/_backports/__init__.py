"""Parts of DCP that only some releases have, and adapters between the signatures of those that all have."""

# Importing this applies the patches, which import the modules here. It must not find one of them half executed.
import torch.distributed.checkpoint  # noqa: F401
