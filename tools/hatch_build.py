"""Puts ``patches/`` into the wheel as ``compatpatch/patches``."""

from __future__ import annotations

from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class IncludePatches(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version != "editable":  # there, compatpatch/patches.py finds the folder, and a copy would go stale
            build_data["force_include"]["patches"] = "compatpatch/patches"
