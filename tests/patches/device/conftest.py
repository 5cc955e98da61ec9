"""An out-of-tree back end, registered the way vendors do it. Call it inside the test: torch cannot undo the naming."""

import types

import pytest
import torch


@pytest.fixture
def register():
    def register(make=types.ModuleType, **functions):
        backend = make("toy")
        torch.utils.rename_privateuse1_backend("toy")
        torch._register_device_module("toy", backend)
        for name, function in functions.items():  # after registering, as a package that is still importing would
            setattr(backend, name, function)
        return backend

    return register
