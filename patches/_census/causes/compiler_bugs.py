"""Faults and refusals of some releases' compiler, which need a GPU or another system to show."""

from __future__ import annotations

from . import Change, worded

_FLEX = "nn/attention/*flex_attention.py"
_SIMD = "_inductor/codegen/simd.py"
_UNMIXED = "Or set TORCHINDUCTOR_MIX_ORDER_REDUCTION=0."
_OLD_GPU = Change(
    "Compiling float8 on a GPU before Ada",
    r"fp8e4nv (data type is )?not supported",
    "Triton has no `float8_e4m3fn` below capability 8.9. From torch 2.13, Inductor reads such inputs as bytes there. "
    "No release mends a kernel that a library writes itself.",
    ("Or store the weights as `float8_e5m2`, or convert them outside the compiled code.",),
    releases="2.4-2.12",
    sign=("_inductor/codegen/triton_utils.py", r"(?s)\A(?!.*use_uint8_triton_storage)"),
)

BUGS = [
    Change(
        "Inductor's cache on Windows",
        r"\[WinError 183\].{0,400}torchinductor",
        "Inductor renames a file onto one that exists, which Windows refuses.",
        (),
        releases="2.4-2.5",
        sign=("_inductor/codecache.py", r"(?s)\A(?!.*except FileExistsError)"),
    ),
    worded(
        "Heads whose size is no power of 2 in flex_attention",
        "non power of 2 embedding dimension are not supported",
        "nn/attention/*.py",
        "2.5-2.7",
        "The kernels of these releases take few other sizes.",
        "Or pad the heads with zeros, and pass the `scale` of their true size.",
    ),
    worded(
        "Strided inputs of compiled flex_attention",
        "(Query|Key|Value) must be contiguous in the last dimension",
        "_inductor/kernel/**/*.py",
        "2.5-2.6",
        "The kernels of these releases need a stride of 1 along the heads' last dimension.",
        "Or call `contiguous()` on the query, the key and the value.",
    ),
    Change(
        "Compiling `torch.empty(pin_memory=True)`",
        r"inductor does not support pin_memory\W+target: aten\.(new_)?empty",
        "Inductor cannot allocate pinned memory.",
        ("Or make the tensor outside the compiled function.",),
        releases="2.4-2.10",
        sign=("_inductor/lowering.py", r"type\(None\)\)\)\s+assert_nyi\(not pin_memory"),
    ),
    Change(
        "Compiling a tensor in pinned memory",
        r"inductor does not support pin_memory(?!\W+target: aten\.(new_)?empty)",
        "Inductor takes `pin_memory=True` in `empty` from torch 2.11, and in `tensor`, `zeros` and `ones` from 2.13.",
        ("Or make the tensor outside the compiled function.",),
        releases="2.4-2.12",
        sign=("_inductor/lowering.py", r"def tensor\(data.*\n.*\n\s+assert_nyi\(not pin_memory"),
    ),
    Change(
        "A user who has no name, as in a container",
        r"getpwuid\(\): uid not found|No username set in the environment|No module named 'pwd'",
        "Inductor names its cache after the user. From torch 2.8 it does so as it is imported, even if "
        "TORCHINDUCTOR_CACHE_DIR is set.",
        ("Or set the variable USER to any name.",),
        releases="2.4-2.12",
        raised_in="torch/_inductor",
        sign=("_inductor/runtime/*_utils.py", r'"_", getpass\.getuser\(\)'),
    ),
    _OLD_GPU._replace(errors=rf"(InductorError|backend='inductor'|triton_\w+_fused).{{0,2000}}{_OLD_GPU.errors}"),
    _OLD_GPU._replace(raised_in="torch/_inductor"),
    Change(
        "Inductor's fused reductions need too much shared memory",
        r"out of resource: triton_per_fused",
        "torch 2.10 fuses the two reductions of a norm's backward pass, in a kernel that wide rows overfill.",
        (_UNMIXED,),
        releases="2.10",
        sign=("_inductor/config.py", r"(?s)\A(?!.*allow_multi_stages).*mix_order_reduction ="),
    ),
    Change(
        "Inductor's fused reductions flatten a gradient",
        r"CompiledFunctionBackward returned an invalid gradient at index \d+ - got \[\d+\] but expected shape "
        r"compatible with \[\d+, ",
        "Inductor fuses the two reductions of a norm's backward pass, and loses the shape of a weight that has "
        "several dimensions. torch 2.12 mends only some shapes.",
        (_UNMIXED,),
        releases="2.10-2.12",
        sign=(_SIMD, r"\{buffer_name\} = \{ws_name\}(?![\s\S]*final_shape)"),
    ),
    Change(
        "Inductor tries a fusion that does not fit",
        r"CantSplit\.__init__\(\) missing 2 required",
        "The exception that would make Inductor drop the fusion is raised without its arguments.",
        (),
        releases="2.11",
        sign=(_SIMD, r"(?s)raise CantSplit\n.*not divisible by"),
    ),
    Change(
        "Inductor's largest block",
        r"increase TRITON_MAX_BLOCK\['X'\] to 4096|XBLOCK=4096 and config\.triton\.max_block\['X'\]=2048",
        "A reduction over very many rows, as in `create_block_mask` of a long sequence, needs a larger block than "
        "Inductor allows. torch 2.6 doubles the limit.",
        ("Or compile for fewer rows at a time.",),
        releases="2.4-2.5",
        sign=("_inductor/runtime/hints.py", r'"X": 2048'),
    ),
    Change(
        "Compiling adaptive max pooling",
        r"name 'max_pool2d_with_indices' is not defined",
        "Inductor calls a function that it does not have, if the output's size divides the input's.",
        ("Or use `max_pool2d`, or `amax` for an output of size 1.",),
        releases="2.4-2.5",
        sign=("_inductor/lowering.py", r"return max_pool2d_with_indices\(x"),
    ),
    Change(
        "A damaged file in Inductor's cache of tuned kernels",
        r"JSONDecodeError",
        "Before torch 2.8, ranks that share the cache can read a file that another is writing. Only from 2.13 is a "
        "damaged file ignored.",
        ("Or delete the cache, and give each rank its own TORCHINDUCTOR_CACHE_DIR.",),
        releases="2.4-2.12",
        raised_in="in cached_autotune",
        last_frame=r"json/|autotun|remote_cache",
        sign=("_inductor/remote_cache.py", r"(?s)\A(?!.*JSONDecodeError)"),
    ),
    Change(
        "Inductor and a Visual C++ in another language",
        r"'utf-8' codec can't decode",
        "On Windows, Inductor reads the C++ compiler's messages as UTF-8. They may hide an error of the compiler's.",
        ("Or install Visual Studio's English language pack, and set VSLANG=1033.",),
        releases="2.5-2.9",
        last_frame=r"_inductor/cpp_builder\.py",
        sign=("_inductor/cpp_builder.py", r'SUBPROCESS_DECODE_ARGS = \("utf-8",\)'),
    ),
    Change(
        "Inductor on MPS",
        r"Device mps not supported|LoweringException: TypeError: 'NoneType' object is not callable.{0,300}'mps",
        "Inductor generates no code for Apple's GPUs. torch 2.7 has a prototype, which 2.8 is reported to make usable.",
        ("Or compile with `backend='aot_eager'`, or not at all.",),
        releases="2.4-2.6",
        sign=("_inductor/codegen/common.py", r'(?s)\A(?!.*"mps")'),
    ),
    Change(
        "Compiling a Triton kernel that prunes its configurations",
        r"Only configs.{0,60} are supported for triton\.autotune",
        "The compiler takes `restore_value` and `reset_to_zero` from torch 2.6, and `prune_configs_by` from 2.7. No "
        "release takes another `warmup`, `rep` or `use_cuda_graph`.",
        ("Or call the kernel inside a `torch.library.custom_op`.",),
        releases="2.4-2.6",
        sign=("_[dh]*/**/*.py", r'defaults\["prune_configs_by"\]'),
    ),
    *(
        Change(
            f"flex_attention on {name}",
            rf"FlexAttention is only supported on .{{0,60}}Found input tensors on {device} device",
            f"flex_attention checks the device against a list, which lacks this one.{more}",
            ("Or pass the result of `create_mask` to `scaled_dot_product_attention`.",),
            releases=releases,
            sign=(_FLEX, rf"(?s)\A(?!.*supported_devices = {{[^}}]*{listed}).*is only supported on CUDA"),
        )
        for name, device, listed, releases, more in [
            ("XPU", "xpu", "xpu", "2.6-2.8", ""),
            ("MPS", "mps", "mps", "2.6-2.12", " torch 2.13 runs it there without gradients."),
            ("an NPU", "npu", "privateuse1", "2.6-2.15", " Later releases leave it to torch_npu."),
        ]
    ),
    worded(
        "A trainable tensor in flex_attention's `score_mod`",
        "Captured buffers that require grad are not yet supported",
        "_higher_order_ops/*.py",
        "2.4-2.5",
        "These releases compute no gradient for what the function reads, such as a learnt bias.",
        "Or detach the tensor, or pass the bias to `scaled_dot_product_attention` as its mask.",
    ),
    worded(
        "Values that are wider than the queries in flex_attention",
        "value embedding dimension must be less than or equal to query",
        "nn/attention/*.py",
        "2.5",
        "The kernel takes no values whose heads are larger than the query's.",
        "Or pad the query and the key with zeros, and pass the `scale` of their true size.",
    ),
    worded(
        "One tensor as query, key and value in flex_attention on the CPU",
        "Unsupported for now if query, key, value are the same buffer",
        "_inductor/kernel/**/*.py",
        "2.6-2.12",
        "The compiled kernel for the CPU needs three separate buffers.",
        "Or pass it separate tensors from outside the compiled function.",
    ),
    Change(
        "Inductor checks a masked index on the CPU",
        r"no matching (function for call to|constructor for initialization of)\W+at::vec::[\w:]*VecMask<[^>]*>"
        r"(::VecMask\((int|bool|long)|')",
        "The check of an index in a vectorised loop is written as C++ that does not compile. It is reported for the "
        "rotary embedding of Qwen3-VL.",
        ("Or set `torch._inductor.config.assert_indirect_indexing = False`.",),
        releases="2.5-2.11",
        sign=("_inductor/codegen/cpp.py", r'_get_mask_type\(var\.dtype\)\}\(\{mask\}\)"'),
    ),
    Change(
        "Compiling a Triton kernel whose name starts with two underscores",
        r"name '_Runner__\w+' is not defined",
        "From torch 2.9 Inductor calls the kernels inside a class, where Python mangles such a name.",
        ("Or rename the kernel, or set TORCHINDUCTOR_GRAPH_PARTITION=0.",),
        releases="2.9-2.12",
        sign=(
            "_inductor/codegen/wrapper.py",
            r'(?s)\A(?!.*name\.startswith\("__"\)).*is_using_cudagraph_partition',
        ),
    ),
    Change(
        "Compiling a float8 product with only one scale that is a scalar",
        r"AssertionError|assert len\(scale_a",
        "Inductor's template for `_scaled_mm` refuses a scale without dimensions beside one that has some. Whether "
        "the template is used depends on the GPU and the mode.",
        ("Or give both scales the same number of dimensions.",),
        releases="2.8-2.13",
        last_frame=r"assert len\(scale_a\.get_size\(\)\) == len\(scale_b",
        sign=("_inductor/**/*.py", r"assert len\(scale_a\.get_size\(\)\) == len\(scale_b"),
    ),
    Change(
        "Inductor's block pointers with dynamic shapes",
        r"Invalid match!\W+Index: ",
        "With `triton.use_block_ptr`, Inductor compares an index with a shortened form of itself, and finds that they "
        "differ.",
        ("Or set `torch._inductor.config.triton.use_block_ptr = False`, or compile with `dynamic=False`.",),
        releases="2.6",
        sign=("_inductor/codegen/*.py", r"statically_known_equals\(matched_index, index\), textwrap"),
    ),
    Change(
        "A dynamic size as a constexpr of a Triton kernel",
        r"NameError: name 's\d+' is not defined",
        "Inductor writes the size's symbol among the kernel's constants, where it is not defined. Later releases "
        "compile once for each value.",
        ("Or compile with `dynamic=False`.",),
        releases="2.4-2.5",
        raised_in="'constants'",
        sign=("_higher_order_ops/triton_kernel_wrap.py", r"(?s)\A(?!.*specialize_symbolic)"),
    ),
    Change(
        "The square root of a dynamic size in a Triton kernel",
        r"SyntaxError: invalid decimal literal",
        "Inductor leaves out a pair of brackets, so the kernel is not valid Python. Muon's scale takes such a root.",
        ("Or take the root outside the compiled function.",),
        releases="2.4-2.5",
        last_frame=r"libdevice\.sqrt\(",
        sign=("_inductor/codegen/triton.py", r"libdevice\.sqrt\(\{self\._print\(expr\)\}\.to"),
    ),
    Change(
        "Compiling a slice whose bound is checked later",
        r"\(inductor >= fx\).{0,200}(aten\.slice\.Tensor|%slice)",
        "The bound comes from a tensor. Inductor learns from later code that it is in range, and then leaves the "
        "slice's size undefined.",
        ("Or put `torch._check(n >= 0)` and `torch._check(n <= x.size(dim))` before the slice.",),
        releases="2.10-2.11",
        sign=("_inductor/lowering.py", r"(?s)\A(?=.*ambiguous_slice)(?!.*node_unbacked_bindings)"),
    ),
    Change(
        "Compiled flex_attention with a dynamic batch size",
        r"AssertionError: Batch dimension must match.{0,100}flex_attention",
        "torch 2.5 compares the symbols for the batch sizes of query and key, which can differ where the sizes agree.",
        ("Or compile with `dynamic=False`, and give query and key the same batch size.",),
        releases="2.5",
        sign=("_inductor/**/*.py", r"assert Bq == Bkv, .Batch dimension must match"),
    ),
]
