"""The packages that are patched, and the combinations of them that are tested. Imported at start-up: keep it light."""

from __future__ import annotations

import os

_TORCH = "2.4.1 2.5.1 2.6.0 2.7.1 2.8.0 2.9.1 2.10.0 2.11.0 2.12.1 2.13.0 2.14.1 2.15.0 2.16.0"

TESTED: dict[str, dict[str, str]] = {
    **{f"torch-{version}": {"torch": version} for version in _TORCH.split()},
    "npu-2.5.1": {"torch": "2.5.1", "torch_npu": "2.5.1"},
    "npu-2.7.1": {"torch": "2.7.1", "torch_npu": "2.7.1"},
    "npu-2.7.1.post2": {"torch": "2.7.1", "torch_npu": "2.7.1.post2"},
    "npu-2.9.0": {"torch": "2.9.0", "torch_npu": "2.9.0"},
    "npu-2.10.0": {"torch": "2.10.0", "torch_npu": "2.10.0"},
    "npu-2.14.0": {"torch": "2.14.0", "torch_npu": "2.14.0"},
    "xla-2.4.0": {"torch": "2.4.0", "torch_xla": "2.4.0"},
    "xla-2.5.1": {"torch": "2.5.1", "torch_xla": "2.5.1"},
    "xla-2.6.1": {"torch": "2.6.0", "torch_xla": "2.6.1"},
    "xla-2.7.0": {"torch": "2.7.0", "torch_xla": "2.7.0"},
    "xla-2.8.1": {"torch": "2.8.0", "torch_xla": "2.8.1"},
    "xla-2.9.0": {"torch": "2.9.0", "torch_xla": "2.9.0"},
}

BASE = "torch"
VENDORS = ("torch_npu", "torch_xla")
"""Each is compiled against the release of BASE whose first two numbers it shares."""
OFFICIAL_BUILDS = r"|cpu[.\w]*|cu\d+|rocm[\d.]+|xpu"
"""The local labels of BASE that do not mark a fork."""
USED_BY_CHECKS = ("torch._dynamo", "torch.distributed._tensor", "torch.testing")
"""Slow imports, made once before checks are forked."""
CACHES = ("torch.jit._builtins._builtin_table",)
"""What torch fills in when it is merely read, and so is no trace of a patch."""


def patched_packages() -> list[str]:
    """The packages whose import starts the engine. A library is one by having its name in ``libraries/``."""
    folder = os.path.join(os.path.dirname(__file__), "libraries")
    libraries = [entry.partition(".")[0] for entry in os.listdir(folder) if not entry.startswith(("_", "."))]
    return [BASE, *VENDORS, *libraries]


def tested_versions() -> dict[str, list[str]]:
    return {package: [stack[package] for stack in TESTED.values() if package in stack] for package in (BASE, *VENDORS)}
