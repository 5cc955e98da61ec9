"""`torch_xla.experimental.pjrt`, whose names live on in other modules."""

import torch_xla.runtime as _runtime
from torch_xla._internal.pjrt import run_multiprocess, spawn, spawn_threads  # noqa: F401
from torch_xla.core.xla_model import broadcast_master_param, xla_rendezvous  # noqa: F401
from torch_xla.runtime import (  # noqa: F401
    addressable_device_count,
    device_type,
    global_device_count,
    global_ordinal,
    local_device_count,
    local_ordinal,
    local_process_count,
    process_count,
    process_index,
    set_device_type,
    world_size,
)

from ._removed import using_pjrt, xla_device  # noqa: F401

rendezvous = xla_rendezvous
device_attributes = _runtime.runtime_device_attributes
global_device_attributes = _runtime.global_runtime_device_attributes
