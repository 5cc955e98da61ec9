"""What earlier releases refuse or fail on in one process without the compiler, and a later one runs."""

from __future__ import annotations

from . import Change

_VMAP_INDEX = Change(
    "Indexing with a mapped integer under `vmap`",
    r"vmap: It looks like you're calling \.item\(\) on a Tensor",
    "Indexing reads the value of a tensor that has no dimensions, and a mapped one has no single value.",
    ("Or write `torch.ops.aten.index(x, [i, j])`, with a tensor for each dimension.",),
    releases="2.4-2.10",
    last_frame=r"(?s)\A(?!.*\.item\().*\n.*\w\[[^\]:]+\]",
)

LIMITS = [
    Change(
        "Named parameters for an optimiser",
        r"can only optimize Tensors, but one of the params is tuple",
        "An optimiser takes the pairs of `named_parameters()` from torch 2.6.",
        ("Or pass `parameters()`.",),
        releases="2.4-2.5",
    ),
    Change(
        "Indices of 32 bits",
        r"(gather|scatter\w*)\(\): Expected dtype int64 for index",
        "`gather` and `scatter` take int32 indices from torch 2.8. No release takes floats.",
        ("Or convert the indices with `.long()`.",),
        releases="2.4-2.7",
    ),
    Change(
        "Indexing float8 tensors on the CPU",
        r"'index_cpu' not implemented for 'Float8",
        "The kernel lacks these dtypes.",
        ("Or index `tensor.view(torch.uint8)`, and view the result as float8 again.",),
        releases="2.4-2.9",
    ),
    Change(
        "Autocast on MPS",
        r"RuntimeError: unsupported scalarType|unsupported autocast device_type 'mps'",
        "torch 2.4 has no autocast for Apple's GPUs. No release has one for the meta device, which fails alike.",
        ("Or leave out `torch.autocast` on that device.",),
        releases="2.4",
    ),
    _VMAP_INDEX,
    _VMAP_INDEX._replace(last_frame="", assumes="that the function indexes with its argument, and calls no `item`."),
    Change(
        "Keywords for an autograd function",
        r"\bapply\(\) takes no keyword arguments",
        "`torch.autograd.Function.apply` takes its arguments only by position.",
        ("Or pass them by position.",),
        releases="2.4-2.12",
    ),
    Change(
        "`autograd.grad` after FlopCounterMode",
        r"A leaf node was passed to _will_engine_execute_node",
        "The counter leaves hooks on the modules' inputs, which `autograd.grad` refuses on a leaf. Inside the "
        "counter's block, every release refuses.",
        ("Or call `backward`, or pass the module a copy of the leaf, as `x.clone()`.",),
        releases="2.4-2.5",
        raised_in="inner_hook",
    ),
    Change(
        "A dtype as a default in an operator's schema",
        r"invalid numeric default value",
        "The schema's parser knows few names of dtypes, and not `float16`, `half` or `bfloat16`.",
        ("Or write `ScalarType? dtype=None`, and choose the dtype in the function.",),
        releases="2.4",
    ),
    Change(
        "A custom operator is called without an optional tensor that it changes",
        r"IndexError: tuple index out of range",
        "`custom_op` looks for each of its `mutates_args` among the arguments, where a trailing None is left out.",
        ("Or give that parameter no default, and pass None.",),
        releases="2.6-2.12",
        last_frame=r"increment_version\(args\[idx\]\)",
    ),
    Change(
        "A custom operator's default that is a string or a dtype",
        r"has an unsupported default value \(we only support int, float, bool, None",
        "torch 2.4 takes only numbers, booleans and None as defaults.",
        ("Or leave the default out.",),
        releases="2.4",
        patches="operators.annotations",
    ),
    Change(
        "A second fake kernel for an operator",
        r"already has an? fake impl registered",
        "`register_fake` refuses to replace one. Often a module is imported twice, or two libraries register it.",
        ("Or register it once.",),
        releases="2.4-2.12",
    ),
    Change(
        "ReduceLROnPlateau after `add_param_group`",
        r"IndexError: list index out of range",
        "The scheduler keeps a least rate for each group that the optimiser had when the scheduler was made.",
        ("Or append to `scheduler.min_lrs` for each new group.",),
        releases="2.4-2.5",
        last_frame=r"self\.min_lrs\[i\]",
    ),
    Change(
        "A learning rate that is a tensor of one dimension",
        r"addcdiv_\(\): argument 'value' must be Number, not Tensor",
        "Adam takes a tensor as its rate only if the tensor has no dimensions.",
        ("Or pass `lr.squeeze()` or `float(lr)`.",),
        releases="2.4-2.7",
        raised_in="torch/optim",
    ),
    Change(
        "Activation checkpointing on the meta device",
        r"module 'torch' has no attribute 'meta'|torch has no module of 'meta'",
        "`checkpoint` saves the random state of its inputs' device, and the meta device has none.",
        ("Or turn checkpointing off for a run on the meta device.",),
        releases="2.4-2.5",
        raised_in="utils/checkpoint.py",
    ),
    Change(
        "Recomputation forgets the default device",
        r"is not on the expected device|Expected all tensors to be on the same device",
        "`checkpoint` recomputes outside the `with torch.device(...)` of the forward pass, so new tensors land on "
        "the CPU.",
        ("Or give each new tensor its `device`.",),
        releases="2.4-2.10",
        raised_in="recompute_fn",
        assumes="that the forward pass ran under `with torch.device(...)`.",
    ),
    Change(
        "A grouped matrix product on the CPU",
        r"Could not run 'aten::_grouped_mm' with arguments from the 'CPU' backend",
        "torch 2.8 has no CPU kernel for `_grouped_mm`, with which transformers runs a mixture's experts.",
        ("Or call `torch.mm` for each group. In transformers, choose the eager experts.",),
        releases="2.8",
        patches="operators.grouped-mm-fallback",
    ),
    Change(
        "A grouped matrix product of unaligned tensors on the CPU",
        r"expected data_ptr to be aligned to 16 bytes",
        "`_grouped_mm` wants each operand to start at a multiple of 16 bytes. Later releases ask that only on a GPU.",
        ("Or `clone()` the operand, which helps on any device.",),
        releases="2.9-2.10",
    ),
]
