# mypy: disable-error-code="import-not-found"
from __future__ import annotations

from typing import Any

from torch.distributed.fsdp import FSDPModule
from torchtitan.config import JobConfig
from torchtitan.distributed import parallel_dims, utils
from torchtitan.models.llama3 import parallelize_llama

from . import _torchtitan, tokens

parallel_dims.device_type = "cpu"  # torchtitan assumes CUDA when it finds no accelerator


def _parallel_llama(shards: int = 1) -> Any:
    dims = parallel_dims.ParallelDims(
        dp_replicate=1, dp_shard=shards, cp=1, tp=2, pp=1, ep=1, etp=1, world_size=2 * shards
    )
    dims.build_mesh()
    config, model = JobConfig(), _torchtitan.llama()
    config.training.mixed_precision_param = "float32"
    parallelize_llama(model, dims, config)
    return model


def train_0_2_0(rank: int, scratch: str) -> float:
    return _torchtitan.train(_parallel_llama(), lambda: utils.get_train_context(True, False)(None), tokens(64))


def train_0_2_1(rank: int, scratch: str) -> float:
    return _torchtitan.train(_parallel_llama(), utils.get_train_context(True), tokens(64))


def train_0_2_2(rank: int, scratch: str) -> float:
    return _torchtitan.train(_parallel_llama(), utils.get_train_context(True), tokens(64), divisor=32)


def train_0_2_2_in_2d(rank: int, scratch: str) -> float:
    model = _parallel_llama(shards=2)
    for module in model.modules():
        if isinstance(module, FSDPModule):
            module.set_force_sum_reduction_for_comms(True)  # torchtitan asks for a scaled sum, which gloo lacks
    return _torchtitan.train(model, utils.get_train_context(True), tokens(64, seed=rank // 2), divisor=64)
