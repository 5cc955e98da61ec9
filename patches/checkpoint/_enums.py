"""Enumerations of later releases. The tables name their members as defaults, so torch is not imported here."""

import enum


class SerializationFormat(enum.Enum):
    TORCH_SAVE = "torch_save"
    SAFETENSORS = "safetensors"


class AsyncCheckpointerType(enum.Enum):
    THREAD = "thread"
    PROCESS = "process"
