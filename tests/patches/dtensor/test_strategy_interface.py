"""Code that writes sharding strategies, in each spelling that some release uses."""

import functools

import pytest
import torch
from torch.distributed.tensor import DTensor, Replicate, Shard, _op_schema, distribute_tensor
from torch.distributed.tensor._op_schema import OpSchema, OpSpec, OpStrategy, OutputSharding, TupleStrategy
from torch.distributed.tensor._ops import registration, utils
from torch.distributed.tensor.experimental import register_sharding
from torch.testing import assert_close
from torch.utils import _pytree
from torch.utils._pytree import tree_flatten, tree_unflatten

import compatpatch
from compatpatch.patches.checks import on_ranks
from compatpatch.patches.dtensor._examples import define

aten = torch.ops.aten
ROWS = [[Replicate()] * 2, [Shard(0)] * 2]


def test_op_spec_is_placement_strategy():
    assert OpSpec is _op_schema.PlacementStrategy


def test_tuple_strategy_survives_a_pytree_round_trip():
    first, second = OpStrategy([]), OpStrategy([])
    leaves, spec = tree_flatten(TupleStrategy(childs=[first, TupleStrategy(children=[second])]))
    rebuilt = tree_unflatten(leaves, spec)
    assert len(leaves) == 2 and rebuilt.children[0] is first and rebuilt.childs[1].children[0] is second


@pytest.mark.skipif(torch.__version__ >= "2.9" or hasattr(torch, "npu"), reason="someone else has registered it")
def test_a_teams_own_registration_still_works_and_outlasts_ours():
    _pytree.register_pytree_node(TupleStrategy, lambda node: (node.childs, None), lambda c, _: TupleStrategy(c))
    compatpatch.revert("dtensor.tuple-pytree")
    assert tree_flatten(TupleStrategy([1, 2]))[0] == [1, 2]


def test_tuple_strategy_refuses_both_keywords_at_once():
    with pytest.raises(TypeError):
        TupleStrategy(children=[], childs=[])


def test_the_helpers_tell_the_kinds_of_operator_apart():
    schemas = [OpSchema(op, (), {}) for op in (aten.add.Tensor, aten.add_.Tensor, aten.add.out, aten.view.default)]
    assert [schema.is_inplace_op() for schema in schemas] == [False, True, False, False]
    assert [schema.is_out_variant_op() for schema in schemas] == [False, False, True, False]
    assert [schema.is_view_op() for schema in schemas] == [False, False, False, True]
    assert OpSchema(aten.split.Tensor, (), {}).return_type_list_tensor_like()


def test_output_sharding_takes_the_flag_of_later_releases():
    assert OutputSharding(None, use_val_from_redistribute_schema=True).use_val_from_redistribute_schema
    assert OutputSharding(None, None, False, True).use_val_from_redistribute_schema
    assert not OutputSharding(None).use_val_from_redistribute_schema


@on_ranks(2)
def test_a_changed_schema_compares_by_its_new_arguments(mesh):
    rows, whole = (distribute_tensor(torch.ones(4), mesh, [p])._spec for p in (Shard(0), Replicate()))
    schema = OpSchema(aten.neg.default, (rows,), {})
    schema.args_schema = (whole,)
    schema._recompute_comparison_key()
    assert schema in {OpSchema(aten.neg.default, (whole,), {})}


@on_ranks(2)
def test_callbacks_of_every_shape_from_both_homes(mesh):
    def old(mesh, op_schema, rows=ROWS):
        return utils.expand_to_full_mesh_op_strategy(mesh, op_schema, rows)

    def new(op_schema, rows=ROWS):
        return old(op_schema.get_mesh_from_args(), op_schema, rows)

    class Rule:
        def __call__(self, op_schema):
            return new(op_schema)

        def method(self, device_mesh, schema):
            return old(device_mesh, schema)

    partials = functools.partial(old, rows=ROWS), functools.partial(new, rows=ROWS)
    decorated = functools.wraps(new)(lambda *args: new(*args))
    x = torch.randn(4, 4)
    for number, callback in enumerate([old, new, Rule(), Rule().method, *partials, decorated, lambda *a: new(a[-1])]):
        op = define(f"twice{number}(Tensor x) -> Tensor", lambda x: x * 2)
        assert (utils, registration)[number % 2].register_op_strategy(op)(callback) is callback
        result = op(distribute_tensor(x, mesh, [Shard(0)]))
        assert result.placements == (Shard(0),)
        assert_close(result.full_tensor(), x * 2)


@on_ranks(2)
def test_options_of_expand_from_every_release(mesh):
    spec = distribute_tensor(torch.ones(4), mesh, [Shard(0)])._spec
    schema = OpSchema(aten.neg.default, (OpStrategy([OpSpec(spec)]),), {})
    expand = functools.partial(utils.expand_to_full_mesh_op_strategy, mesh, schema)
    for name in ("is_valid_strategy_cb", "full_mesh_strategy_filter"):
        kept = expand(ROWS, **{name: lambda inputs, outputs: inputs[0].is_sharded()}, allow_uneven_sharding=False)
        assert [choice.output_spec.placements for choice in kept.strategies] == [(Shard(0),)]
    assert expand(ROWS, output_tensor_meta=spec.tensor_meta).strategies[0].output_spec.shape == (4,)
    with pytest.raises(AssertionError, match="places 2 inputs, but the call has 1 positional"):
        expand([[Replicate()] * 3])
    if torch.__version__ < "2.12":
        with pytest.raises(NotImplementedError, match=r"needs torch 2\.12"):
            expand(ROWS, allow_uneven_sharding=True)


@on_ranks(2)
def test_register_sharding_with_scalars_and_several_results(mesh):
    op = define("sums(Tensor x, int dim) -> (Tensor, int, Tensor)", lambda x, dim: (x.cumsum(dim), 7, -x))

    @register_sharding([op])
    def sharding(x, dim):
        return [([p, None, p], [p, None]) for p in (Replicate(), Shard(1 - dim))]

    x = torch.randn(4, 4)
    for dim in (0, 1):
        sums, seven, negated = op(distribute_tensor(x, mesh, [Shard(0)]), dim)
        assert_close((sums.full_tensor(), seven, negated.full_tensor()), (x.cumsum(dim), 7, -x))


@on_ranks(2)
def test_redistribute_local_args_with_a_schema_of_the_callers_own(mesh):
    dispatcher, rows = DTensor._op_dispatcher, distribute_tensor(torch.ones(4), mesh, [Shard(0)])
    wanted = OpSchema(aten.pow.Tensor_Scalar, (rows.redistribute(mesh, [Replicate()])._spec, 3), {})
    for flag, exponent in (((), 3), ((True,), 3), ((False,), 2)):
        info = dispatcher.unwrap_to_op_info(aten.pow.Tensor_Scalar, (rows, 2), {})
        dispatcher.redistribute_local_args(info, wanted, *flag)
        assert (info.local_args[0].shape, info.local_args[1]) == ((4,), exponent)
