"""Which parts of torch are read for the texts that an error may quote."""

import re

WORDED = (
    *("torch._export.serde", "torch._weights_only_unpickler", "torch.amp", "torch.distributed", "torch.nn"),
    *("torch.optim", "torch.serialization", "torch.utils.checkpoint", "torch.utils.data"),
)
"""The packages and modules of which every message is recorded. Of the others, only those that some releases lack."""
UNQUOTED = (
    *("torch._native", "torch._numpy", "torch._vendor", "torch.testing", "torch.utils.benchmark", "torch.utils.hipify"),
    *(f"torch._inductor.{name}" for name in ("autoheuristic", "fx_passes.serialized_patterns")),
    "torch._inductor.kernel.vendored_templates",
)
"""The packages of which no text is recorded."""
TRACED = (
    *(f"torch.distributed.{name}" for name in ("_composable", "_state_dict_utils", "checkpoint", "device_mesh")),
    *(f"torch.distributed.{name}" for name in ("distributed_c10d", "fsdp", "pipelining", "_tensor", "tensor")),
    *("torch.distributed._functional_collectives", "torch.nn.attention", "torch.nn.utils", "torch.optim"),
)
"""The packages and modules of which the lines are recorded that a later release has rewritten."""

LIBRARIES = ("libc10", "libc10_cuda", "libtorch_cpu", "libtorch_cuda", "libtorch_python")
LINKED = re.compile(r"_ZN?K?(3c10|4c10d|2at4_ops|2at4cuda|5torch(7Library|8autograd\d+(?!generated)))|(aoti_)?torch_")
"""The symbols of those libraries that extensions link against."""
NOT_MESSAGES = re.compile(
    r"(?i)%[sd]|->|[{};]|\n.*\n|INTERNAL ASSERT|to be true, but|^(\S+\(|when calling)|\w\((Tensor|Scalar|const)"
    r"|regular expression|\bregex\b|onednn|dnnl|kineto|cupti|^(static |void |virtual |std::|at::|c10::)"
)
"""The strings in them that are signatures, source or logs, or belong to another project."""

WRAPPERS = re.compile(r"Sharding propagation failed|Failed to run stage \w+|Set TORCHDYNAMO_VERBOSE.*|Set TORCH_LOGS.*")
"""What torch puts around errors of any cause."""
PASSES_ON = re.compile(r"/_(dispatch|sharding_prop)\.py")
"""The files in which the errors of every operator surface, so that their lines say nothing."""

DECLARATIONS = "torchgen/packaged/ATen/native/native_functions.yaml"
"""It lists each operator's kernels, for the backends of every platform."""
NO_KERNEL = re.compile(
    r"'(?P<operator>\w+::[\w.]+)' (is )?(not current\w* implemented for|with arguments from) the '?(?P<backend>\w+)"
)
