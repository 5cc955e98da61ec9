"""Before torch 2.7 `custom_op` reads only `typing`'s spellings of a type, and postponed annotations badly."""

from __future__ import annotations

import sys

from compatpatch import Edits, Patch

_INFER_SCHEMA = "torch._library.infer_schema"


def probe() -> bool:
    return list[int] not in sys.modules[_INFER_SCHEMA].SUPPORTED_PARAM_TYPES


def apply(edits: Edits) -> None:
    from ._annotations import accept_later_prototypes

    edits.wrap(sys.modules[_INFER_SCHEMA], "infer_schema", accept_later_prototypes)


def check() -> None:
    import torch

    def tile(x: torch.Tensor, times: list[int], mode: str = "all") -> list[torch.Tensor]:
        return [x.repeat(times)]

    tile.__annotations__.update({"x": torch.Tensor, "return": list[torch.Tensor]})  # `torch` is no global here
    op = torch.library.custom_op("compatpatch_check::tile", tile, mutates_args=())
    assert str(op._opoverload._schema).endswith('(Tensor x, SymInt[] times, str mode="all") -> Tensor[]')


PATCH = Patch(
    id="operators.annotations",
    summary="`custom_op` reads `list[int]`, `X | None`, postponed annotations, and strings and dtypes as defaults.",
    symptom="ValueError: infer_schema(func): Parameter times has unsupported type list[int].",
    target=_INFER_SCHEMA,
    gate={"torch": "<2.7"},
    probe=probe,
    apply=apply,
    check=check,
)
