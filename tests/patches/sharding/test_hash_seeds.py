"""Forked ranks share the seed of string hashes. Launched ones do not, and must still choose one plan."""

import os
import subprocess
import sys

from compatpatch.patches.checks import LOOPBACK
from tests.patches.stack import only_on

RANK = """
import sys
import compatpatch.auto
import torch
from torch.distributed.tensor import Partial, init_device_mesh
from compatpatch.patches.sharding._examples import agree

torch.distributed.init_process_group("gloo", f"file://{sys.argv[1]}", rank=int(sys.argv[2]), world_size=2)
agree(torch.vdot, init_device_mesh("cpu", (2,)), (torch.arange(5.0), Partial()), (torch.ones(5), Partial()))
torch.distributed.destroy_process_group()
"""
SEEDS = "6", "7"  # with which torch by itself derives different plans


@only_on("2.16")
def test_ranks_with_different_seeds_agree(tmp_path):
    command = [sys.executable, "-c", RANK, str(tmp_path / "store")]
    ranks = [
        subprocess.Popen([*command, str(rank)], env={**os.environ, **LOOPBACK, "PYTHONHASHSEED": seed})
        for rank, seed in enumerate(SEEDS)
    ]
    try:
        assert [rank.wait(120) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
