"""What the checks of several patches share."""

from __future__ import annotations

import contextlib
import io
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # every save and load without a process group warns
        yield Path(folder)


def inverting_extension() -> Any:
    """An extension that inverts every bit."""
    from torch.distributed.checkpoint._extension import StreamTransformExtension

    inverse = bytes(range(255, -1, -1))

    class Writer(io.RawIOBase):
        def __init__(self, output: IO[bytes]) -> None:
            self.output = output

        def write(self, data: Any) -> int:
            return self.output.write(bytes(data).translate(inverse))

    class Inverting(StreamTransformExtension):
        @staticmethod
        def registry_name() -> str:
            return "stream.invert"

        @staticmethod
        def from_descriptor(version: str) -> Inverting:
            return Inverting()

        def get_descriptor(self) -> str:
            return "stream.invert/1"

        def transform_to(self, output: IO[bytes]) -> Writer:
            return Writer(output)

        def transform_from(self, input: IO[bytes]) -> IO[bytes]:
            return io.BytesIO(input.read().translate(inverse))

    return Inverting
