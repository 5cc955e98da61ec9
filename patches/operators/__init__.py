"""Operators that a library defines with `torch.library`."""
