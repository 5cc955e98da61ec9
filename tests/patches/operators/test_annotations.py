from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Optional

import pytest
import torch
from torch import Tensor as Alias


def schema(function, **options):
    op = torch.library.custom_op("tests::op", function, **{"mutates_args": (), **options})
    return str(op._opoverload._schema).removeprefix("tests::op")


def test_builtin_generics_in_postponed_annotations():
    def op(x: Alias, xs: list[Optional[Alias]], n: Optional[Sequence[int]] = None) -> tuple[Alias, list[Alias]]: ...  # noqa: UP045

    assert schema(op) == "(Tensor x, Tensor?[] xs, SymInt[]? n=None) -> (Tensor, Tensor[])"


@pytest.mark.skipif(sys.version_info < (3, 10), reason="no union operator")
def test_unions_and_defaults():
    def op(x: Alias | None, mode: str = "a b", dtype: torch.dtype = torch.int8, scale: float | None = None) -> None: ...

    found = schema(op, mutates_args="unknown")
    assert found == '(Tensor(a0!)? x, str mode="a b", ScalarType dtype=1, float? scale=None) -> ()'


def test_the_operator_runs_and_compiles():
    @torch.library.custom_op("tests::tile", mutates_args=())
    def tile(x: torch.Tensor, times: list[int]) -> torch.Tensor:
        return x.repeat(times)

    tile.register_fake(lambda x, times: x.repeat(times))
    assert torch.compile(lambda x: tile(x, [3]), backend="eager", fullgraph=True)(torch.ones(1)).tolist() == [1, 1, 1]


def test_what_no_release_reads_is_still_refused():
    def op(x: dict[str, int]) -> None: ...

    with pytest.raises(ValueError, match="unsupported type"):
        schema(op)
