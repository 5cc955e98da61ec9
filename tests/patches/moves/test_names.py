"""Names and modules in each of their homes."""

import importlib
import pickle
import subprocess
import sys
import textwrap

import pytest
import torch

import compatpatch
from compatpatch.patches.checks import on_ranks
from compatpatch.patches.dtensor._layout import NEW_TO_OLD

RELEASE = tuple(map(int, torch.__version__.split(".")[:2]))
NEW, OLD = "torch.distributed.tensor", "torch.distributed._tensor"


def from_import(dotted):
    package, _, name = dotted.rpartition(".")
    namespace = {}
    exec(f"from {package} import {name} as found", namespace)
    return namespace["found"]


def test_each_module_of_dtensor_is_one_object_under_both_names():
    shims = {"api", "placement_types"} if RELEASE >= (2, 5) else set()
    for new, old in NEW_TO_OLD.items():
        if old in shims or (old == "ops.experimental_ops" and RELEASE >= (2, 8)):
            continue
        module = importlib.import_module(f"{NEW}.{new}")
        assert importlib.import_module(f"{OLD}.{old}") is module
        assert from_import(f"{NEW}.{new}") is module
        if not old.endswith(("local_map", "pointwise_ops", "visualize_sharding")):  # on 2.4 too, other things
            assert from_import(f"{OLD}.{old}") is module


def test_an_old_module_path_does_not_replace_the_function_of_its_name():
    from torch.distributed._tensor.debug.visualize_sharding import visualize_sharding
    from torch.distributed._tensor.experimental.local_map import local_map

    assert from_import(f"{NEW}.experimental.local_map") is local_map
    assert callable(visualize_sharding) and callable(from_import(f"{NEW}.debug.visualize_sharding"))


@pytest.mark.parametrize(
    "spellings",
    [
        f"{NEW}._op_schema.OpSpec {OLD}._op_schema.PlacementStrategy",
        f"{NEW}._ops.registration.register_prop_rule {OLD}.ops.utils.register_prop_rule",
        f"{NEW}.placement_types._MaskPartial {NEW}.placement_types.MaskPartial {OLD}.ops.embedding_ops._MaskPartial",
        f"{NEW}._utils.normalize_to_torch_size {OLD}.ops.utils.normalize_to_torch_size",
        f"{NEW}.Partial {OLD}.placement_types._Partial {OLD}.api.Partial",
        f"{NEW}._dtensor_spec.TensorMeta {OLD}.placement_types.TensorMeta",
        f"{NEW}._api._dtensor_init_helper {OLD}._dtensor_init_helper",
        "torch.distributed.fsdp.fully_shard torch.distributed.fsdp._fully_shard._fully_shard.fully_shard "
        "torch.distributed._composable.fsdp.fully_shard",
        "torch.distributed.fsdp._fully_shard._fsdp_common.TrainingState "
        "torch.distributed._composable.fsdp._fsdp_common.TrainingState",
        "torch.distributed.fsdp._fully_shard._fsdp_state._get_module_fsdp_state "
        "torch.distributed._composable.fsdp._fsdp_state._get_module_fsdp_state",
    ],
    ids=lambda spellings: spellings.split()[0].rpartition(".")[2],
)
def test_spellings_give_one_object(spellings):
    first, *others = map(from_import, spellings.split())
    assert all(other is first for other in others)


@pytest.mark.skipif(RELEASE < (2, 5), reason="context parallel came with torch 2.5")
@on_ranks(2)
def test_context_parallel_shards_its_buffers_from_each_home(mesh):
    from torch.distributed.tensor.experimental import _attention, context_parallel
    from torch.distributed.tensor.experimental._context_parallel import context_parallel as in_package
    from torch.distributed.tensor.experimental._context_parallel._attention import _SDPAMerger

    assert context_parallel is in_package and _SDPAMerger is _attention._SDPAMerger
    tokens = torch.arange(8.0)
    with context_parallel(mesh, buffers=[tokens], buffer_seq_dims=[0]):
        pieces = [torch.empty(4), torch.empty(4)]
        torch.distributed.all_gather(pieces, tokens)
    assert sorted(torch.cat(pieces).tolist()) == tokens.tolist() == list(range(8))


@on_ranks(2)
def test_fsdp2_shards_under_its_public_names(mesh):
    from torch.distributed.fsdp import FSDPModule, MixedPrecisionPolicy, OffloadPolicy, fully_shard
    from torch.distributed.fsdp._fully_shard._fsdp_common import FSDPMeshInfo, TrainingState
    from torch.distributed.fsdp._fully_shard._fsdp_init import _get_post_forward_mesh_info
    from torch.distributed.fsdp._fully_shard._fsdp_state import _get_module_fsdp_state

    policy = MixedPrecisionPolicy(param_dtype=torch.bfloat16, param_dtype_override_fn=None)
    layer = fully_shard(torch.nn.Linear(4, 4), mesh=mesh, mp_policy=policy, offload_policy=OffloadPolicy())
    assert isinstance(layer, FSDPModule) and layer.weight.to_local().shape == (2, 4)
    assert _get_module_fsdp_state(layer)._training_state is TrainingState.IDLE
    assert _get_post_forward_mesh_info(False, FSDPMeshInfo(mesh, shard_mesh_dim=0)) is None


@on_ranks(2)
def test_renamed_collectives_also_compile(mesh):
    from torch.distributed import _functional_collectives as functional

    mine = torch.tensor([1.0, 2.0]) * (mesh.get_rank() + 1)
    assert functional.all_gather_single(mine, 0, mesh).tolist() == [1, 2, 2, 4]

    @torch.compile(backend="eager", fullgraph=True)
    def gather(tensor):
        gathered = torch.empty(4)
        torch.distributed.all_gather_single(gathered, tensor, group=torch.distributed.group.WORLD)
        return gathered

    assert gather(mine).tolist() == [1, 2, 2, 4]


def test_what_is_pickled_through_an_alias_loads_without_patches():
    from torch.distributed.fsdp import MixedPrecisionPolicy
    from torch.distributed.tensor import Shard
    from torch.distributed.tensor._dtensor_spec import TensorMeta
    from torch.distributed.tensor._op_schema import OpSpec, PlacementStrategy
    from torch.distributed.tensor._utils import compute_local_stride

    values = [Shard(1), MixedPrecisionPolicy(torch.half), OpSpec, PlacementStrategy, TensorMeta]
    pickled = pickle.dumps([*values, compute_local_stride])
    compatpatch.revert()
    *loaded, function = pickle.loads(pickled)
    assert b"compatpatch" not in pickled and loaded == values and function is compute_local_stride.__wrapped__


def test_pickles_name_classes_by_the_paths_of_any_release():
    from torch.distributed.tensor import DTensor
    from torch.distributed.tensor._dtensor_spec import DTensorSpec

    for module, cls in [
        (NEW, DTensor),
        (f"{OLD}.api", DTensor),
        (f"{NEW}._dtensor_spec", DTensorSpec),
        (f"{OLD}.placement_types", DTensorSpec),
    ]:
        assert pickle.loads(f"c{module}\n{cls.__name__}\n.".encode()) is cls


@pytest.mark.unforked
def test_a_deep_path_can_be_the_first_import_and_loads_nothing_more_than_it_needs():
    program = """
        import sys
        import compatpatch.auto
        import torch.distributed._tensor.ops.view_ops
        assert "torch.distributed._composable.fsdp" not in sys.modules or "torch._dynamo" in sys.modules
        from torch.distributed.fsdp._fully_shard._fsdp_param import FSDPParam
        from torch.distributed._composable.fsdp._fsdp_param import FSDPParam as Composable
        from torch.distributed._tensor.debug.visualize_sharding import visualize_sharding
        from torch.distributed.tensor import debug
        assert FSDPParam is Composable and callable(debug.visualize_sharding)
    """
    subprocess.run([sys.executable, "-c", textwrap.dedent(program)], check=True)
