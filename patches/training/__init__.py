"""What training loops call around a distributed model: gradient clipping and activation checkpointing."""
