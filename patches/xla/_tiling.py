"""Reads the text form of an XLA sharding."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Callable
from typing import NamedTuple

_NUMBERS = r"\d+(?:,\d+)*"
_TILED = re.compile(
    rf"devices=\[(?P<shape>{_NUMBERS})\]"
    rf"(?:(?P<listed>{_NUMBERS})|<=\[(?P<iota>{_NUMBERS})\](?:T\((?P<order>{_NUMBERS})\))?)"
    r"(?:(?P<replicate>last_tile_dim_replicate)|last_tile_dims=\{(?P<subgroups>[a-z]+(?:,[a-z]+)*)\})?"
)
_ANNOTATIONS = re.compile(r"metadata=\{.*\}|shard_(?:as|like)\d+")


class Tiling(NamedTuple):
    shape: tuple[int, ...]
    """The number of tiles along each dimension of the tensor."""
    devices: list[list[int]]
    """The devices that hold each tile, in row-major order."""


def parse(sharding: str, count_devices: Callable[[], int]) -> Tiling:
    if not isinstance(sharding, str):
        raise TypeError(f"A sharding is a string such as '{{devices=[2,1]0,1}}', not {type(sharding).__name__}.")
    try:
        return _parse(sharding, count_devices)
    except ValueError as error:
        raise ValueError(f"Cannot draw the sharding {sharding!r}: {error}.") from None


def _parse(sharding: str, count_devices: Callable[[], int]) -> Tiling:
    # Spaces mean nothing, except between two numbers, where they stand for a missing comma.
    text = re.sub(r"(?<!\d)\s+|\s+(?![\d\s])", "", sharding) or "{replicated}"
    if text[0] != "{" or text[-1] != "}":
        raise ValueError("it is not enclosed in braces")
    text = _ANNOTATIONS.sub("", text[1:-1])
    if text == "replicated":
        return Tiling((), [list(range(count_devices()))])
    if maximal := re.fullmatch(r"maximaldevice=(\d+)", text):
        return Tiling((), [[int(maximal[1])]])
    if text in ("manual", "unknown"):
        raise ValueError("it does not say where the data lies")
    match = _TILED.fullmatch(text)
    if not match:
        raise ValueError("expected a form such as {replicated}, {devices=[2,2]0,1,2,3} or {devices=[2,2]<=[4]}")

    shape = _numbers(match["shape"])
    count = math.prod(_numbers(match["iota"])) if match["iota"] else len(_numbers(match["listed"]))
    if count != math.prod(shape) or not count:
        raise ValueError(f"it has {math.prod(shape)} places and {count} devices")
    devices = _iota(_numbers(match["iota"]), match["order"]) if match["iota"] else _numbers(match["listed"])
    if len(set(devices)) != count:
        raise ValueError("it names a device twice")
    subgroups = ["replicated"] if match["replicate"] else (match["subgroups"] or "").replace(",", " ").split()
    if set(subgroups) - {"replicated", "manual"} or len(subgroups) > len(shape):
        raise ValueError("its last_tile_dims do not fit it")
    rank = len(shape) - len(subgroups)
    copies = math.prod(shape[rank:])
    return Tiling(tuple(shape[:rank]), [devices[start : start + copies] for start in range(0, count, copies)])


def _iota(shape: list[int], transposition: str | None) -> list[int]:
    """The numbers from zero, laid out in `shape`, transposed, and read off in row-major order."""
    order = _numbers(transposition) if transposition else list(range(len(shape)))
    if sorted(order) != list(range(len(shape))):
        raise ValueError(f"T({transposition}) is no order of {len(shape)} dimensions")
    offsets = [[index * math.prod(shape[dim + 1 :]) for index in range(shape[dim])] for dim in order]
    return [sum(position) for position in itertools.product(*offsets)]


def _numbers(text: str) -> list[int]:
    return [int(number) for number in text.split(",")]
