"""Tests on real wheels. torch is imported once, with every patch on, and each test runs in a fork of that process."""

import importlib
import importlib.util
import os

import pytest

from compatpatch.testing import ChildFailed, run_isolated
from tools.stacks import ON_THE_CPU

os.environ.update(ON_THE_CPU)
# No test generates code, but `torch.compile` would start a pool of compilers and probe the processor's instructions.
os.environ.update(TORCHINDUCTOR_COMPILE_THREADS="1", TORCHINDUCTOR_VEC_ISA_OK="0")

if importlib.util.find_spec("torch"):
    for module in ("compatpatch.auto", "torch._dynamo", "torch.distributed._tensor"):
        importlib.import_module(module)
    collect_ignore = [vendor for vendor in ("npu", "xla") if not importlib.util.find_spec(f"torch_{vendor}")]
else:
    collect_ignore_glob = ["*"]


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    if pyfuncitem.get_closest_marker("unforked"):
        return None
    arguments = {name: pyfuncitem.funcargs[name] for name in pyfuncitem._fixtureinfo.argnames}

    def run():
        pyfuncitem.obj(**arguments)

    try:
        run_isolated([run])
    except ChildFailed as error:
        raise pytest.fail.Exception(str(error), pytrace=False) from None
    return True
