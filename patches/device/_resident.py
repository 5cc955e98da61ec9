"""The CPU's memory statistics: the resident memory of this process, as Linux counts it."""

from __future__ import annotations

_STATUS = "/proc/self/status"
_CLEAR_REFS, _RESET_PEAK = "/proc/self/clear_refs", "5"


def memory_stats(device: object = None) -> dict[str, int]:
    """The process's resident memory in bytes, under the keys of `torch.cuda.memory_stats`."""
    try:
        with open(_STATUS, "rb") as status:  # bytes: the process's name is in there, in any encoding
            fields = {name: value for name, _, value in (line.partition(b":") for line in status)}
        current, peak = (int(fields[name].split()[0]) * 1024 for name in (b"VmRSS", b"VmHWM"))
    except (OSError, KeyError) as error:
        raise NotImplementedError(f"The CPU's memory is not measured here: {_STATUS} does not give it.") from error
    pools = ("active_bytes", "allocated_bytes", "reserved_bytes")
    return {f"{pool}.all.{when}": size for pool in pools for when, size in (("current", current), ("peak", peak))}


def memory_allocated(device: object = None) -> int:
    """The process's resident memory in bytes."""
    return memory_stats()["allocated_bytes.all.current"]


def max_memory_allocated(device: object = None) -> int:
    """The process's greatest resident memory in bytes, since it started or the peak was reset."""
    return memory_stats()["allocated_bytes.all.peak"]


memory_reserved, max_memory_reserved = memory_allocated, max_memory_allocated


def reset_peak_memory_stats(device: object = None) -> None:
    """Lower the kernel's record of the peak to the present size. `getrusage` reads the same record."""
    try:
        with open(_CLEAR_REFS, "w") as control:
            control.write(_RESET_PEAK)
    except OSError as error:
        raise NotImplementedError(f"The CPU's peak memory cannot be reset here: {error}") from error


def reset_accumulated_memory_stats(device: object = None) -> None:
    """Do nothing: none of the figures is a running total."""
