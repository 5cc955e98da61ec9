"""A polyfill for PyTorch's distributed stack. Most programs need only ``import compatpatch.auto``."""

__version__ = "0.1.0"

__all__ = [
    "CompatpatchError",
    "Edits",
    "Patch",
    "PatchError",
    "PatchWarning",
    "RanksDisagree",
    "Report",
    "State",
    "Status",
    "Unavailable",
    "UsageError",
    "apply",
    "check_ranks_agree",
    "patched",
    "register",
    "report",
    "revert",
    "status",
]

# The names load on first use, `typing` among them, so that a process that never imports torch pays nothing.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from ._api import apply, check_ranks_agree, patched, register, report, revert, status
    from ._edits import Edits
    from ._errors import CompatpatchError, PatchError, PatchWarning, RanksDisagree, Unavailable, UsageError
    from ._patch import Patch, State, Status
    from ._report import Report
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from importlib import import_module

        homes = (import_module(home, __name__) for home in ("._errors", "._patch", "._api", "._report"))
        globals()[name] = next(getattr(home, name) for home in homes if hasattr(home, name))
        return globals()[name]

    def __dir__() -> "list[str]":
        return sorted({*globals(), *__all__})
