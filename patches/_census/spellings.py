"""What `scan` and `explain` must know of how torch is written about: deprecated calls, result types, and wording."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

DEPRECATED_PACKAGES = ("torch.distributed._tensor", "torch.distributed._composable.fsdp")

ALIASES = {
    **{"dcp": "torch.distributed.checkpoint", "dist": "torch.distributed", "F": "torch.nn.functional"},
    **{"funcol": "torch.distributed._functional_collectives", "nn": "torch.nn", "optim": "torch.optim"},
}
"""The names under which modules are usually imported."""

_DCP, _EXPERIMENTAL = "torch.distributed.checkpoint", "torch.distributed.tensor.experimental"
BACKPORTS = {
    f"compatpatch.patches.{ours}": theirs
    for ours, theirs in {
        "attention._flex": "torch.nn.attention.flex_attention",
        "attention._varlen": "torch.nn.attention.varlen",
        "checkpoint._backports.extension": f"{_DCP}._extension",
        "checkpoint._hf.consolidate": f"{_DCP}._consolidate_hf_safetensors",
        "checkpoint._hf.private_storage": f"{_DCP}._hf_storage",
        "checkpoint._hf.quantized": f"{_DCP}.quantized_hf_storage",
        "checkpoint._hf.storage": f"{_DCP}.hf_storage",
        "checkpoint._hf.utils": f"{_DCP}._hf_utils",
        "collectives._config": "torch.distributed.config",
        "device._accelerator": "torch.accelerator",
        "device._accelerator.memory": "torch.accelerator.memory",
        "device._accelerator.random": "torch.accelerator.random",
        "dtensor._register_sharding": f"{_EXPERIMENTAL}._register_sharding",
        "dtensor.moves._backports.context_parallel": f"{_EXPERIMENTAL}._context_parallel",
        "dtensor.moves._backports.parallel_utils": "torch.distributed.tensor.parallel._utils",
        "mesh._mesh_layout": "torch.distributed._mesh_layout",
        "names._dtype_abbrs": "torch.utils._dtype_abbrs",
        "names._ordered_set": "torch.utils._ordered_set",
        "xla._grad_scaler": "torch_xla.amp.grad_scaler",
        "xla._pjrt": "torch_xla.experimental.pjrt",
    }.items()
}
"""The modules of ours that stand for torch's. Python's errors give their own names."""

# Under the spellings that every release has, so that the use of a member says nothing of the class.
_MESH = ("torch", "distributed", "device_mesh", "DeviceMesh")
_DTENSOR = ("torch", "distributed", "_tensor", "DTensor")
_TENSOR = ("torch", "Tensor")
_TENSOR_FUNCTIONS = (
    "arange as_tensor cat empty empty_like from_numpy full full_like full_tensor ones ones_like rand randint randn "
    "randn_like stack tensor to_local zeros zeros_like"
)
RESULT_TYPES = {
    **dict.fromkeys(_TENSOR_FUNCTIONS.split(), _TENSOR),
    **dict.fromkeys(("get_group", "new_group"), ("torch", "distributed", "ProcessGroup")),
    **dict.fromkeys(("DeviceMesh", "init_device_mesh", "_flatten", "_unflatten"), _MESH),
    **dict.fromkeys(("DTensor", "distribute_tensor", "from_local", "redistribute"), _DTENSOR),
}
"""The class of what a call returns, by the last part of its name."""
KEEPS_TYPE = ("clone", "contiguous", "cpu", "cuda", "detach", "eval", "float", "half", "reshape", "to", "train", "view")
"""The methods that return an instance of their own class."""
PROPERTY_TYPES = {"device_mesh": _MESH}
SUBSCRIPTABLE = (_MESH,)
"""The classes whose items are of the class itself."""

OPERATOR = re.compile(r"\baten(\.|::)\w|\btorch\.ops\.\w|does not have a sharding strategy|Sharding propagation failed")
SHARDING = re.compile(r"(?i)shard|dtensor|placement|partial|redistribut")
"""An error that names an operator is about its sharding rule only beside one of these."""

NO_RULE = re.compile(r"does not have a sharding strategy")
COMMON_ERRORS = re.compile(
    r"KeyError: '\w+'|values to unpack|No such file|\(\) takes (from|exactly)|Invalid scalar type|view size is not"
    r"|Can't detach views|got mixed|Invalid mesh_dim_names|Expected dtype int64"
)
"""The symptoms that have many other causes."""
RAISE_COMMON_ERRORS = ("torch.distributed", "torch.optim")
"""Where such an error comes from, if a patch is its cure."""
LAUNCHER = re.compile(
    r"torch.distributed.(elastic|launch|run\.py)|bin.(torchrun|accelerate)'|accelerate.commands|runpy"
)
QUOTES_FRAMES = re.compile(r"from user code:|Original traceback:|Potential framework code culprit|User Stack \(")
"""After these, the compiler's message shows frames of the code that it was compiling."""

INDUCTOR_OPTIONS = "torch._inductor.config"
LOAD = ("torch", "load")
OPTIMIZERS = [("torch", "optim", name) for name in ("Adam", "AdamW", "SGD", "RMSprop", "Adagrad", "RAdam", "NAdam")]
SCHEDULERS = [("torch", "optim", "lr_scheduler", name) for name in ("LRScheduler", "ReduceLROnPlateau")]
COMMON_BASES = [("torch", "nn", "Module"), ("torch", "optim", "Optimizer"), SCHEDULERS[0], _TENSOR]
"""What a class that an error names, and torch does not have, most likely derives from."""
WELL_KNOWN = re.compile(r"torch\.(Tensor|distributed\.(?!elastic|rpc)|nn\.|optim\.|utils\.data\.(?!datapipes))")
"""Where the classes are that a bare name in an error is likely to mean."""
SHARDING_CLASS = re.compile(r"torch\.distributed\.(_?tensor|fsdp)\.([a-z_]\w*\.)*(_[A-Z]\w+|[A-Z]\w*[a-z][A-Z]\w+)")
"""The private classes that libraries import, as far as their names are unlikely to be a library's own."""

TRANSLATIONS = re.compile(r"torch\.(onnx\..*symbolic_|_refs|_decomp|_meta_registrations|_inductor\.lowering)")
"""Where the functions are that take an operator's name in order to translate it. Programs do not call them."""

IS_INSTALLED = re.compile(r"\w+\.is_torch_available|(dist|distributed)\.is_available")
"""The last two parts of a condition that holds wherever torch is installed."""

_PACKAGE = re.compile(r"torch|(?<![a-z])(xla|pt)(?![a-z])")
# Inside a longer name, since `greater` and `less` alone are operators.
_COMPARISON = re.compile(r"version|_(greater|less|at_least|newer|older|(ge|gte|gt|le|lte|lt)(?![a-z]))|torch_?2_?\d")
_RELEASE = re.compile(r"(?<![\d.])([12])[._ ](\d+)")
_OLDEST = (2, 4)
_FEATURES = "dtensor|fsdp|flex|varlen|mesh|dcp|tensor_parallel|context_parallel"
_FEATURE = re.compile(rf"(has|have|supports?)_\w*({_FEATURES})|({_FEATURES})\w*_(available|supported)")


def is_version_check(words: str) -> bool:
    """Whether a condition made of these names and constants asks which release is installed."""
    words = words.lower()
    if re.search(r"version (cuda|hip)|(cuda|hip) version", words):
        return False
    releases = [(int(major), int(minor)) for major, minor in _RELEASE.findall(words)]
    if releases and max(releases) < _OLDEST:
        return False  # every recorded release is on the same side
    is_comparison = _PACKAGE.search(words) and _COMPARISON.search(words)
    return bool(is_comparison or ("version" in words and re.search(r"\b2[. ]\d", words)) or _FEATURE.search(words))


def class_in_census(name: str) -> str:
    """The recorded class behind a name in an error: `fully_shard` makes up a class for each module."""
    return "FSDPModule" if re.fullmatch(r"FSDP(?!Param|State|Comm|MeshInfo)\w+", name) else name


Arguments = Mapping[str, ast.expr]


class Deprecated(NamedTuple):
    replacement: str
    parameters: Sequence[str]
    translate: Callable[[Arguments], Sequence[str]]

    def rewrite(self, call: ast.Call) -> str | None:
        """The call in the new spelling, unless its arguments are unpacked or wrong."""
        given = {**dict(zip(self.parameters, call.args)), **{str(k.arg): k.value for k in call.keywords}}
        is_plain = len(given) == len(call.args) + len(call.keywords) and set(given) <= set(self.parameters)
        if not is_plain or any(isinstance(argument, ast.Starred) for argument in call.args):
            return None
        try:
            return f"{self.replacement}({', '.join(self.translate(given))})"
        except ValueError:  # a number of more digits than Python prints
            return None


def _keywords(given: Arguments) -> list[str]:
    return [f"{name}={ast.unparse(value)}" for name, value in given.items()]


def _is_literally(flag: ast.expr | None, truth: bool) -> bool:
    return isinstance(flag, ast.Constant) and bool(flag.value) is truth


_BACKENDS = {
    "enable_flash": "FLASH_ATTENTION",
    "enable_math": "MATH",
    "enable_mem_efficient": "EFFICIENT_ATTENTION",
    "enable_cudnn": "CUDNN_ATTENTION",
}


def _backends(given: Arguments) -> list[str]:
    flags = {f"torch.nn.attention.SDPBackend.{b}": given.get(name, ast.Constant(True)) for name, b in _BACKENDS.items()}
    items = [
        backend if _is_literally(flag, True) else f"*([{backend}] if {_operand(flag)} else [])"
        for backend, flag in flags.items()
        if not _is_literally(flag, False)
    ]
    return [f"[{', '.join(items)}]"]


def _operand(flag: ast.expr) -> str:
    return f"({ast.unparse(flag)})" if isinstance(flag, (ast.IfExp, ast.Lambda)) else ast.unparse(flag)


def _autocast(device: str, dtype: str) -> Deprecated:
    def translate(given: Arguments) -> list[str]:
        # The old default is fixed. The new one is the type of the enclosing autocast, if there is one.
        keeps_default = "dtype" not in given and not _is_literally(given.get("enabled"), False)
        return [f'"{device}"', *_keywords(given), *([f"dtype={dtype}"] if keeps_default else [])]

    return Deprecated("torch.amp.autocast", ("enabled", "dtype", "cache_enabled"), translate)


def _grad_scaler(device: str) -> Deprecated:
    parameters = ("init_scale", "growth_factor", "backoff_factor", "growth_interval", "enabled")
    return Deprecated("torch.amp.GradScaler", parameters, lambda given: [f'"{device}"', *_keywords(given)])


def _decorator(name: str, *parameters: str) -> Deprecated:
    return Deprecated(f"torch.amp.{name}", parameters, lambda given: [*_keywords(given), 'device_type="cuda"'])


_AMP = {
    "cuda.amp.autocast_mode.autocast": _autocast("cuda", "torch.float16"),
    "cpu.amp.autocast_mode.autocast": _autocast("cpu", "torch.bfloat16"),
    "cuda.amp.grad_scaler.GradScaler": _grad_scaler("cuda"),
    "cpu.amp.grad_scaler.GradScaler": _grad_scaler("cpu"),
    "cuda.amp.autocast_mode.custom_fwd": _decorator("custom_fwd", "fwd", "cast_inputs"),
    "cuda.amp.autocast_mode.custom_bwd": _decorator("custom_bwd", "bwd"),
}
DEPRECATED = {
    "torch.backends.cuda.sdp_kernel": Deprecated("torch.nn.attention.sdpa_kernel", tuple(_BACKENDS), _backends),
    **{f"torch.{name}": how for name, how in _AMP.items()},
    **{"torch." + re.sub(r"amp\.\w+", "amp", name): how for name, how in _AMP.items()},
}
"""Every recorded release has both spellings."""
