"""Custom operators with tensors in keywords and lists, against one device."""

import itertools

import pytest
import torch
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor, placement_types
from torch.distributed.tensor._op_schema import OpSpec, OpStrategy, RuntimeSchemaInfo, TupleStrategy
from torch.distributed.tensor._ops import _tensor_ops, utils
from torch.distributed.tensor._ops.utils import expand_to_full_mesh_op_strategy, register_op_strategy
from torch.distributed.tensor.experimental import implicit_replication, register_sharding
from torch.distributed.tensor.parallel import loss_parallel
from torch.testing import assert_close

import compatpatch
from compatpatch.patches.checks import on_ranks
from compatpatch.patches.dtensor._examples import define, register_rows

PLACEMENTS = (Replicate(), Shard(0), Shard(1), Partial())
WHOLE, ROWS = Replicate(), Shard(0)


def spread(tensor, mesh, *placements):
    """No rank holds the true value of a Partial tensor."""
    plain = distribute_tensor(tensor.clone(), mesh, [WHOLE if p.is_partial() else p for p in placements])
    local = plain.to_local()
    for dim, placement in enumerate(placements):
        if placement.is_partial():
            local = local * (2, -1)[mesh.get_local_rank(dim)]
    return DTensor.from_local(local, mesh, placements, shape=tensor.shape, stride=tensor.stride())


def whole(results):
    return [result.full_tensor() for result in results]


def scaled(name="scaled"):
    op = define(f"{name}(Tensor x, *, Tensor? scale=None) -> Tensor", lambda x, scale=2: x * scale)
    register_sharding(op)(lambda x, **scale: [([p], [p] * (1 + len(scale))) for p in (WHOLE, ROWS)])
    return op


@on_ranks(2)
def test_every_pair_of_placements_on_even_and_uneven_shards(mesh):
    op = scaled()
    for rows, first, second in itertools.product((4, 3), PLACEMENTS, PLACEMENTS):
        x, scale = torch.randn(2, rows, 4)
        assert_close(op(spread(x, mesh, first), scale=spread(scale, mesh, second)).full_tensor(), x * scale)
        assert_close(op(spread(x, mesh, first)).full_tensor(), x * 2)
    assert op(spread(x, mesh, ROWS), scale=spread(scale, mesh, ROWS)).placements == (ROWS,)


@on_ranks(4)
def test_on_a_grid_and_on_part_of_the_ranks(mesh):
    op, grid, pair = scaled(), init_device_mesh("cpu", (2, 2)), DeviceMesh("cpu", [0, 2])
    x, scale = torch.randn(2, 4, 4)
    for placements in itertools.product(PLACEMENTS, repeat=2):
        result = op(spread(x, grid, ROWS, WHOLE), scale=spread(scale, grid, *placements))
        assert_close(result.full_tensor(), x * scale)
    result = op(distribute_tensor(x, pair, [WHOLE]), scale=distribute_tensor(scale, pair, [WHOLE]))
    assert_close(result.to_local(), x * scale if mesh.get_rank() in (0, 2) else torch.empty(0))
    with pytest.raises(RuntimeError, match="mesh"):
        op(spread(x, mesh, WHOLE), scale=distribute_tensor(x, pair, [WHOLE]))


@pytest.mark.skipif(not hasattr(placement_types, "_StridedShard"), reason="strided shards came with torch 2.5")
@on_ranks(4)
def test_a_strided_shard_is_not_taken_for_a_plain_one(mesh):
    op, grid, (x, scale) = scaled(), init_device_mesh("cpu", (2, 2)), torch.randn(2, 8, 4)
    outer, inner = grid.get_coordinate()
    strided = [placement_types._StridedShard(0, split_factor=2), ROWS]  # as FSDP2 shards a tensor-parallel weight
    scales = DTensor.from_local(scale.chunk(2)[inner].chunk(2)[outer], grid, strided)
    assert_close(op(spread(x, grid, ROWS, ROWS), scale=scales).full_tensor(), x * scale)


@on_ranks(2)
def test_a_tensor_becomes_partial_exactly(mesh):
    op = define("plus(Tensor x, *, Tensor y) -> Tensor", lambda x, y: x + y)
    register_rows(op, [[Partial()] * 3])
    x, y = torch.tensor([1, 2]), torch.tensor([3, 2**40 + 1])
    for placement in (WHOLE, ROWS):
        assert_close(op(spread(x, mesh, Partial()), y=spread(y, mesh, placement)).full_tensor(), x + y)


@on_ranks(2)
def test_shape_dtype_and_scalars_are_part_of_the_cache_key(mesh):
    op = define("sums(Tensor x, *, Tensor scale, int dim) -> Tensor", lambda x, scale, dim: (x * scale).cumsum(dim))

    @register_op_strategy(op)
    def strategy(op_schema):
        rows = [[p] * 3 for p in (WHOLE, Shard(1 - op_schema.kwargs_schema["dim"]))]
        return expand_to_full_mesh_op_strategy(op_schema.get_mesh_from_args(), op_schema, rows)

    for rows, dtype, dim in itertools.product((1, 4), (torch.float32, torch.float64), (1, 0)):
        x, scale = torch.randn(1, 4), torch.randn(rows, 4, dtype=dtype)
        result = op(spread(x, mesh, Shard(1)), scale=spread(scale, mesh, Shard(1)), dim=dim)
        assert (result.shape, result.dtype) == (scale.shape, dtype)
        assert_close(result.full_tensor(), (x * scale).cumsum(dim))


@on_ranks(2)
def test_a_strategy_that_does_not_place_its_keyword(mesh):
    op = define("scaled(Tensor x, *, Tensor scale) -> Tensor", lambda x, scale: x * scale)
    register_rows(op, [[WHOLE] * 2, [ROWS] * 2])
    x, scale = torch.randn(2, 4, 4)
    for first, second in ((ROWS, ROWS), (WHOLE, WHOLE), (WHOLE, Partial()), (WHOLE, ROWS)):
        assert_close(op(spread(x, mesh, first), scale=spread(scale, mesh, second)).full_tensor(), x * scale)


@on_ranks(2)
def test_plain_tensors_need_implicit_replication(mesh):
    op, (x, scale) = scaled(), torch.randn(2, 4, 4)
    with pytest.raises(RuntimeError, match="mixed torch"):
        op(spread(x, mesh, ROWS), scale=scale)
    with implicit_replication():
        assert_close(op(spread(x, mesh, ROWS), scale=scale).full_tensor(), x * scale)
        assert_close(op(x, scale=spread(scale, mesh, ROWS)).full_tensor(), x * scale)


@on_ranks(2)
def test_lists_in_arguments_keywords_and_results(mesh):
    def kernel(xs, ws, *, bias=None):
        return [x @ w + (bias[n] if bias else 0) for n, (x, w) in enumerate(zip(xs, ws))]

    def placements(xs, ws, bias=()):
        return [([p] * len(xs), [p] * len(xs) + [WHOLE] * (len(ws) + len(bias))) for p in (WHOLE, ROWS)]

    op = define("grouped(Tensor[] xs, Tensor[] ws, *, Tensor[]? bias=None) -> Tensor[]", kernel)
    register_sharding(op)(placements)
    for count, placement in itertools.product((1, 3), (WHOLE, ROWS, Partial())):
        xs, ws, bias = list(torch.randn(count, 4, 6)), list(torch.randn(count, 6, 8)), list(torch.randn(count, 8))
        inputs = [spread(x, mesh, ROWS) for x in xs], [spread(w, mesh, placement) for w in ws]
        assert_close(whole(op(*inputs, bias=[spread(b, mesh, placement) for b in bias])), kernel(xs, ws, bias=bias))
        assert_close(whole(op(*inputs)), kernel(xs, ws))


@on_ranks(2)
def test_a_list_with_holes_and_a_list_among_several_results(mesh):
    def kernel(x, *, terms):
        return -x, [x + term for term in terms if term is not None]

    op = define("holes(Tensor x, *, Tensor?[] terms) -> (Tensor, Tensor[])", kernel)
    register_sharding(op)(lambda x, terms: [([ROWS, ROWS], [ROWS, *(term and ROWS for term in terms)])])
    x, a, b = torch.randn(3, 4, 4)
    negated, sums = op(spread(x, mesh, ROWS), terms=[spread(a, mesh, Partial()), None, spread(b, mesh, Shard(1))])
    assert_close(whole([negated, *sums]), [-x, x + a, x + b])


@on_ranks(2)
def test_a_strategy_for_each_element_of_the_lists(mesh):
    op = define("each(Tensor[] xs, *, Tensor[] ys) -> Tensor[]", lambda xs, ys: [x * y for x, y in zip(xs, ys)])

    @register_op_strategy(op, RuntimeSchemaInfo(needs_pytree=True))
    def strategy(op_schema):
        specs = [child.strategies[0].output_spec for child in op_schema.args_schema[0].children]
        return TupleStrategy([OpStrategy([OpSpec(spec, (spec, spec))]) for spec in specs])

    xs, ys = torch.randn(2, 2, 4, 4)
    results = op([spread(xs[0], mesh, ROWS), spread(xs[1], mesh, Shard(1))], ys=[spread(y, mesh, WHOLE) for y in ys])
    assert [result.placements for result in results] == [(ROWS,), (Shard(1),)]
    assert_close(whole(results), list(xs * ys))


@on_ranks(2)
def test_written_arguments_keep_their_placement_and_get_the_result(mesh):
    def step(x, *, out):
        for tensor in out:
            tensor.add_(x)

    in_list = define("step(Tensor x, *, Tensor(a!)[] out) -> ()", step)
    register_sharding(in_list)(lambda x, out: [([], [ROWS] * (1 + len(out)))])
    single = define("twice(Tensor x, *, Tensor(a!) out) -> Tensor(a!)", lambda x, out: out.copy_(2 * x))
    register_rows(single, [[ROWS] * 2])
    x, state = torch.randn(2, 4, 4)
    out = [spread(state, mesh, placement) for placement in PLACEMENTS]
    with torch.no_grad():
        assert in_list(spread(x, mesh, ROWS), out=out) is None
        assert_close(whole(out), [state + x] * 4)
        assert all(single(spread(x, mesh, ROWS), out=tensor) is tensor for tensor in out)
    assert_close(whole(out), [2 * x] * 4)
    assert [tensor.placements for tensor in out] == [(placement,) for placement in PLACEMENTS]


@on_ranks(2)
def test_under_compile_and_after_loss_parallel(mesh):
    op, (x, scale) = scaled(), torch.randn(2, 4, 4)
    with loss_parallel():
        pass
    compiled = torch.compile(lambda x, scale: op(x, scale=scale) + 1, backend="aot_eager", fullgraph=True)
    assert_close(compiled(spread(x, mesh, ROWS), spread(scale, mesh, Partial())).full_tensor(), x * scale + 1)


@on_ranks(2)
def test_a_strategy_registered_before_the_patch_and_an_operator_that_needs_none(mesh):
    compatpatch.revert("dtensor.keyword-tensors")
    op, plain = scaled(), define("twice(Tensor x) -> Tensor", lambda x: 2 * x)
    register_rows(plain, [[ROWS] * 2])
    compatpatch.apply("dtensor.keyword-tensors")
    x, scale = torch.randn(2, 4, 4)
    assert_close(op(spread(x, mesh, WHOLE), scale=spread(scale, mesh, Partial())).full_tensor(), x * scale)
    assert plain not in DTensor._op_dispatcher._custom_op_handlers


def following_the_first(op_schema):
    return OpStrategy([OpSpec(op_schema.args_schema[0].strategies[0].output_spec)])


@on_ranks(2)
def test_keywords_do_not_follow_the_output_as_positional_inputs_do(mesh):
    op = define("scaled(Tensor x, *, Tensor scale) -> Tensor", lambda x, scale: x * scale)
    register_op_strategy(op)(following_the_first)
    x, scale = torch.randn(2, 2), torch.randn(2)
    for first, second in ((Partial(), WHOLE), (ROWS, WHOLE), (ROWS, Partial())):
        assert_close(op(spread(x, mesh, first), scale=spread(scale, mesh, second)).full_tensor(), x * scale)
    with pytest.raises(RuntimeError, match="must place `scale`"):
        op(spread(x, mesh, Partial()), scale=spread(scale, mesh, Partial()))
    with pytest.raises(RuntimeError, match="must place its keyword tensors"):
        op(spread(x, mesh, ROWS), scale=spread(x, mesh, WHOLE))


@on_ranks(2)
def test_placements_that_can_be_read_in_two_ways_are_refused(mesh):
    lists = define("lists(Tensor x) -> (Tensor[], Tensor[])", lambda x: ([], [x + 0, x + 0]))
    register_sharding(lists)(lambda x: [([WHOLE, Partial()], [Partial()])])
    out_first = define("first(Tensor x, *, Tensor(a!) out, Tensor s) -> Tensor(a!)", lambda x, out, s: out.copy_(x * s))
    register_rows(out_first, [[ROWS, ROWS, WHOLE]])
    x = torch.ones(2, 2)
    with pytest.raises(RuntimeError, match="one a tensor or one a declared result"):
        lists(spread(x, mesh, Partial()))
    with pytest.raises(AssertionError, match="2 keyword tensors"):
        out_first(spread(x, mesh, ROWS), out=spread(x, mesh, ROWS), s=spread(x[0], mesh, ROWS))


@on_ranks(2)
def test_one_of_torchs_strategies_borrowed_for_another_operator(mesh):
    op = define("added(Tensor x, *, Tensor y) -> Tensor", lambda x, y: x + y)
    register_op_strategy(op)(vars(utils).get("replicate_op_strategy") or _tensor_ops.default_strategy)
    x, y = torch.randn(2, 4)
    assert_close(op(spread(x, mesh, WHOLE), y=spread(y, mesh, Partial())).full_tensor(), x + y)


@on_ranks(2)
def test_flags_and_lists_of_dimensions_are_part_of_register_shardings_key(mesh):
    flag = define("flag(Tensor x, bool down) -> Tensor", lambda x, down: x.cumsum(0 if down else 1))
    register_sharding(flag)(lambda x, down: [([Shard(int(down))], [Shard(int(down)), None])])
    dims = define("dims(Tensor x, *, int[] dims) -> Tensor", lambda x, dims: x.flip(dims))
    register_sharding(dims)(lambda x, dims: [([Shard(1 - dims[0])], [Shard(1 - dims[0])])])
    x = torch.randn(4, 4)
    for dim in (1, 0):
        assert_close(flag(spread(x, mesh, ROWS), dim == 0).full_tensor(), x.cumsum(dim))
        assert_close(dims(spread(x, mesh, ROWS), dims=[dim]).full_tensor(), x.flip(dim))


@on_ranks(2)
def test_a_changing_learning_rate_is_used_and_does_not_plan_again(mesh):
    def kernel(p, lr, *, grad):
        p.sub_(grad, alpha=lr)

    op, plans = define("sgd(Tensor(a!) p, float lr, *, Tensor grad) -> ()", kernel), []
    register_sharding(op)(lambda p, lr, grad: plans.append(lr) or [([], [ROWS, None, ROWS])])
    parameter, grad = spread(torch.zeros(2), mesh, ROWS), spread(torch.ones(2), mesh, WHOLE)
    for lr in (1.0, 2.0, 4.0):
        op(parameter, lr, grad=grad)
    assert (parameter.full_tensor().tolist(), plans) == ([-7, -7], [1.0])


@pytest.mark.skipif(torch.__version__ >= "2.10" or hasattr(torch, "npu"), reason="keyword tensors are counted")
@on_ranks(2)
def test_without_the_patch_torchs_own_error_stays(mesh):
    compatpatch.revert("dtensor.keyword-tensors")
    op = define("scaled(Tensor x, *, Tensor scale) -> Tensor", lambda x, scale: x * scale)
    register_rows(op, [[WHOLE] * 3])
    with pytest.raises((AssertionError, RuntimeError)):  # 2.9 wraps the first in the second
        op(spread(torch.ones(2), mesh, WHOLE), scale=spread(torch.ones(2), mesh, Partial()))
