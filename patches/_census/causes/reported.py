"""Faults that neither the Linux wheels' files nor a portable program show. No test holds them to their releases."""

from __future__ import annotations

from . import Change

_NO_FLEX_KERNEL = Change(
    "Compiled flex_attention finds no kernel",
    r"NoValidChoicesError",
    "On torch 2.6, the default mode is reported to find no kernel for shapes that torch 2.5 compiles.",
    ("Or compile with `dynamic=False, mode='max-autotune-no-cudagraphs'`.",),
    releases="2.6",
)
_BLACKWELL = Change(
    "NCCL 2.26.2 on Blackwell GPUs",
    r"illegal memory access.{0,2000}NCCL version 2\.26\.2|NCCL version 2\.26\.2.{0,8000}illegal memory access",
    "torch 2.7 comes with NCCL 2.26.2, which is reported to crash in collectives between RTX 50 or RTX PRO cards.",
    ("Or install a later `nvidia-nccl-cu12` over the one that torch asks for.",),
    releases="2.7",
    assumes="that the GPUs are such cards. Any faulty kernel gives this error.",
)

REPORTED = [
    Change(
        "Inductor's launcher on Windows",
        r"Python int too large to convert to C long",
        "From torch 2.8 Inductor launches Triton's kernels itself. On Windows, that is reported to overflow.",
        ("Set TORCHINDUCTOR_USE_STATIC_CUDA_LAUNCHER=0.",),
        since="2.8",
        raised_in="torch/_inductor",
    ),
    _NO_FLEX_KERNEL._replace(
        errors=r"NoValidChoicesError.{0,2000}flex_attention|flex.attention.{0,2000}NoValidChoices"
    ),
    _NO_FLEX_KERNEL._replace(raised_in="flex_attention"),
    Change(
        "Attention by cuDNN",
        r"No execution plans support the graph",
        "torch 2.5.0 is reported to choose cuDNN for `scaled_dot_product_attention` where cuDNN cannot run it.",
        ("Or move to torch 2.5.1, or call `torch.backends.cuda.enable_cudnn_sdp(False)`.",),
        releases="2.5",
    ),
    Change(
        "fbgemm.dll on Windows",
        r"fbgemm\.dll",
        "torch 2.4.0 is reported to need `libomp140.x86_64.dll`, which its wheel leaves out.",
        ("Or move to torch 2.4.1.",),
        releases="2.4",
    ),
    Change(
        "torch's libraries do not start on Windows",
        r"WinError 1114.{0,400}(c10|torch_python)\.dll",
        "From torch 2.9, they are reported to fail beside an old Visual C++ runtime, such as the one that PyQt loads.",
        ("Import torch first, and install the newest Visual C++ Redistributable. Or move to torch 2.8.",),
        since="2.9",
    ),
    Change(
        "gloo on Windows",
        r"makeDeviceFor\w+\(\): unsupported gloo device",
        "The Windows wheels of torch 2.8, and the nightlies before it, are reported to lack gloo's transport.",
        ("Or move to torch 2.7.1, or run one process without a process group.",),
        releases="2.8",
    ),
    Change(
        "cuBLAS is loaded with the system's cuBLASLt",
        r"CUBLAS_STATUS_INVALID_VALUE when calling '?cublas(S?Gemm|Lt)",
        "If the system has a CUDA of another version, torch is reported to mix its libraries with the wheel's. Then "
        "even the smallest product fails.",
        ("Or take the system's CUDA out of LD_LIBRARY_PATH, or install the `nvidia-cublas` of the system's version.",),
        releases="2.9-2.10",
    ),
    Change(
        "Inductor's graph partitions",
        r"AssertionError: type\(self\)=<class 'torch\._inductor\.scheduler\.Scheduler'>",
        "From torch 2.9 Inductor partitions its graphs by default, which is reported to fail on the CPU.",
        ("Set TORCHINDUCTOR_GRAPH_PARTITION=0, or move to torch 2.8.",),
        since="2.9",
        raised_in="_codegen_partitions",
    ),
    Change(
        "Conv3d on torch 2.9",
        r"PyTorch 2\.9\.\d & CuDNN Compatibility Issue|torch 2\.9\.x with Conv3D",
        "With a cuDNN before 9.15, torch 2.9 is reported to run `Conv3d` very slowly and with much more memory. SGLang "
        "and LLaMA-Factory refuse to start a model that may use it.",
        ("Or move to torch 2.8. SGLang also accepts a newer cuDNN, such as nvidia-cudnn-cu12 9.16.",),
        releases="2.9",
    ),
    Change(
        "Attention by cuDNN, which newer releases prefer",
        r"cuDNN Frontend error.{0,40}No valid execution plans built|Expected mha_graph(\.|->)execute"
        r"|cuDNN SDPA execution failed",
        "On Hopper and Blackwell, `scaled_dot_product_attention` is reported to choose cuDNN first if that is later "
        "than 9.15.0. The default wheels have such a cuDNN from torch 2.11.",
        ("Call `torch.backends.cuda.enable_cudnn_sdp(False)`, and leave cuDNN out of any `sdpa_kernel`.",),
        releases="2.11+",
    ),
    Change(
        "A 3D convolution without cuDNN",
        r"CUDA out of memory",
        "torch 2.9 is reported to avoid cuDNN before 9.15 for `conv3d` in half precision, and so to need many times "
        "the memory.",
        ("With torch 2.9.1, install cuDNN 9.15 or later. The default wheel of 2.10 has the old one too.",),
        releases="2.9-2.10",
        last_frame=r"\bconv3d\(",
        assumes="that the same model fits on torch 2.8.",
    ),
    Change(
        "Attention over more than 65535 sequences",
        r"CUDA error: invalid configuration argument",
        "The fused kernels are reported to fail on a batch above 65535. From torch 2.8 the memory-efficient one "
        "splits it.",
        ("Split the batch, and check that the dimensions are batch, heads, length and size, in that order.",),
        since="2.8",
        last_frame=r"scaled_dot_product_attention\(",
    ),
    Change(
        "A long convolution on MPS",
        r"Output channels > 65536 not supported at the MPS device",
        "From torch 2.5, a convolution is reported to refuse an output with any dimension above 65536, which gave "
        "wrong values. From 2.6, it is reported to run on macOS 15.1 and later.",
        ("Move to both, or run the layer on the CPU. PYTORCH_ENABLE_MPS_FALLBACK does not help.",),
        since="2.5",
    ),
    Change(
        "A backward pass on MPS with channels last",
        r"view size is not compatible with input tensor's size and stride",
        "From torch 2.5, the gradients of convolutions and batch norms on MPS are reported to fail on tensors that "
        "are permuted or in `channels_last`. Later releases mend one case after another.",
        ("Move to the newest torch or to 2.4, or call `contiguous()` before and after each permutation.",),
        since="2.5",
        last_frame=r"run_backward",
        assumes="that the model runs on MPS.",
    ),
    Change(
        "hipBLASLt on an AMD GPU that lacks it",
        r"Attempting to use hipBLASLt on a unsupported architecture",
        "torch 2.5 for ROCm is reported to choose hipBLASLt for `addmm` on Radeon GPUs, and then to refuse them.",
        ("Or move to torch 2.4.",),
        releases="2.5",
    ),
    Change(
        "Triton's assembler does not know the GB10",
        r"Value 'sm_121a' is not defined for option 'gpu-name'",
        "The Triton of torch 2.9 is reported to bring a `ptxas` that is older than this GPU.",
        ("Or set TRITON_PTXAS_PATH to the `ptxas` of CUDA 13.",),
        releases="2.9",
    ),
    Change(
        "A checkpoint recomputes with another compiled graph",
        r"A different number of tensors was saved during the original forward and recomputation"
        r"|Recomputed values for the following tensors have different metadata"
        r"|trying to save more tensors during recomputation",
        "A function that is compiled again, as for new shapes, is reported to be recomputed with its newest graph. "
        "From torch 2.10 that can be turned off.",
        (
            "From torch 2.10, call `torch._C._dynamo.eval_frame._set_lru_cache(False)` before compiling.",
            "On any release, put the checkpoint inside the compiled function.",
        ),
        since="2.10",
        assumes="that the checkpointed code calls a compiled function. Code that branches gives this error too.",
    ),
    _BLACKWELL,
    _BLACKWELL._replace(
        errors="illegal memory access",
        last_frame=r"in (_ddp_init_helper|_sync_params_and_buffers|_verify_param_shape_across_processes)",
    ),
    Change(
        "Inductor fuses loops of different shapes on the CPU",
        r"AssertionError: unexpected group: \(",
        "Inductor fuses loops whose shapes it then cannot match, as across a `flatten` between two norms.",
        ("Or put `torch._dynamo.graph_break()` at the reshape.",),
        releases="2.5-2.12",
    ),
    Change(
        "Inductor transposes a load by a computed index on the CPU",
        r"CppCompileError.{0,4000}tmp\d+' was not declared.{0,400}transpose_mxn"
        r"|tmp\d+' was not declared in this scope.{0,200}transpose_mxn",
        "The transposed load is written before the loop that computes its index, as for `gather` or `index_select`.",
        ("Or set `torch._inductor.config.cpp.simdlen = 1`, which is slower.",),
        releases="2.10-2.12",
    ),
    Change(
        "Compiling a view of what an operator returns that changes its arguments",
        r"RuntimeError: <weakref at 0x\w+; to 'torch\.storage\.UntypedStorage'",
        "torch 2.6 is reported to fail where the result of such a custom operator is reshaped, as with "
        "`flash_attn_with_kvcache`.",
        ("Or clone the result before the reshape.",),
        releases="2.6",
    ),
    Change(
        "A compiled row-wise embedding over sequences of changing length",
        r"index out of range in self",
        "With a symbolic length, the compiled lookup is reported to get indices outside this rank's rows.",
        ("Or compile with `dynamic=False`, or leave the embedding out of the compiled part.",),
        releases="2.10-2.12",
        raised_in="torch.ops.aten.embedding.default",
        assumes="that the embedding is sharded by rows. A token beyond the vocabulary fails alike.",
    ),
    Change(
        "Compiled flex_attention for short queries on torch 2.7",
        r"stride_block_z, stride_block_h, stride_block_row = \w+, \w+\s.{0,80}list index out of range",
        "The kernel for short queries is reported to get two strides of a BlockMask where it expects three, in a "
        "program that ran on torch 2.6.",
        ("Or pass `kernel_options={'FORCE_USE_FLEX_ATTENTION': True}`, which avoids that kernel.",),
        releases="2.7",
    ),
    Change(
        "Reading the generator's state while a CUDA graph is captured",
        r"Cannot call CUDAGeneratorImpl::current_seed during CUDA graph capture",
        "`torch.cuda.get_rng_state` is reported to fail during a capture. Activation checkpointing calls it.",
        ("Or give `checkpoint` `preserve_rng_state=False`, if the function draws no random numbers.",),
        releases="2.4-2.9",
    ),
    Change(
        "Compiling code that reads a nested transformers configuration",
        r"Unexpected type in sourceless builder transformers\.\S*Config\b",
        "torch 2.7.0 is reported to fail on a configuration inside another, such as Gemma 3's `text_config`.",
        ("Or move to torch 2.7.1, or set TORCH_COMPILE_DISABLE=1.",),
        releases="2.7",
    ),
]
