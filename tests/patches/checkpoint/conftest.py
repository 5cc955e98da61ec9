import importlib
import warnings

import pytest

importlib.import_module("torch.distributed.checkpoint")  # once, and not in every forked test


@pytest.fixture(autouse=True)
def _no_warning_about_the_process_group():
    warnings.filterwarnings("ignore", "torch.distributed is .*single process")
