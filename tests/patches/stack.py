"""Which torch the tests run on."""

import importlib.util

import pytest
import torch

MINOR = int(torch.__version__.split(".")[1])


def only_on(*releases):
    """For slow tests whose outcome does not depend on the release."""
    has_vendor = any(map(importlib.util.find_spec, ("torch_npu", "torch_xla")))
    is_chosen = ".".join(torch.__version__.split(".")[:2]) in releases
    return pytest.mark.skipif(has_vendor or not is_chosen, reason=f"runs on torch {', '.join(releases)}")
