"""What some releases refuse in the accelerators' kernels, allocator and collectives."""

from __future__ import annotations

from . import Change, worded

BUGS = [
    Change(
        "`_grouped_mm` on another GPU than Hopper",
        r"torch\._grouped_mm i[sn] only supported on CUDA devices with compute capability = 9\.0",
        "torch 2.8 has a kernel for capability 9.0 alone, and refuses later GPUs too.",
        ("Or multiply each group by itself.",),
        releases="2.8",
        patches="operators.grouped-mm-fallback",
        sign=("lib/libtorch_c[pu]*.so", r"torch\._grouped_mm is only supported on CUDA"),
    ),
    Change(
        "A grouped float8 product on another GPU than Hopper",
        r"torch\._scaled_grouped_mm is only supported on CUDA devices with compute capability = 9\.0",
        "torch 2.8 has the kernel for capability 9.0 alone. Later releases add 10.0, and AMD's MI300.",
        ("Or multiply each expert's matrices in a loop.",),
        releases="2.8",
        sign=(
            "lib/libtorch_c[pu]*.so",
            r"_scaled_grouped_mm is only supported on CUDA devices with compute capability = 9\.0",
        ),
    ),
    Change(
        "The result's dtype in a float8 product with a scale for each row",
        r"Only bf16 (and fp16 )?high preci?sion output types are supported for row-wise scaling",
        "The result may be float16 from torch 2.10, and float32 from 2.14. Before, it must be bfloat16.",
        ("Or ask for bfloat16, and convert the result.",),
        releases="2.5-2.13",
        sign=("lib/libtorch_c[pu]*.so", r"Only bf16 (and fp16 )?high preci?sion output types are supported for row"),
    ),
    Change(
        "Attention with dropout over more than 65535 sequences",
        r"Efficient attention (cannot produce valid seed|backward cannot handle dropout)",
        "The memory-efficient kernel splits so large a batch, which it cannot do with dropout.",
        ("Or split the batch yourself, or set `dropout_p=0`.",),
        releases="2.8-2.14",
        sign=("lib/libtorch_c[pu]*.so", r"Efficient attention cannot produce valid seed"),
    ),
    Change(
        "RMSNorm under autocast",
        r"FlashAttention only support fp16 and bf16|query and key must have the same dtype"
        r"|Query/Key/Value should (either )?all have the same dtype|query, key, and value to have the same dtype",
        "From torch 2.12, autocast on CUDA runs `rms_norm` in float32. Queries and keys that it normalises then reach "
        "the attention in float32, while the values do not.",
        ("Convert the queries and keys to the values' dtype after the norm.",),
        releases="2.12+",
        assumes="that the model normalises queries and keys with `nn.RMSNorm` under autocast.",
        sign=("include/ATen/autocast_mode.h", r"\brms_norm\b"),
    ),
    Change(
        "A memory pool with expandable segments",
        r"MemPool doesn't currently support expandable_segments",
        "A `torch.cuda.MemPool`, such as that of vLLM's sleep mode, refuses the allocator's `expandable_segments`.",
        ("Or take `expandable_segments:True` out of PYTORCH_CUDA_ALLOC_CONF, where a library may have put it.",),
        releases="2.7-2.9",
        sign=("lib/libc10_cuda.so", r"currently support expandable_segments"),
    ),
    Change(
        "Sharing a tensor of an expandable segment between processes",
        r"pidfd_(getfd|open): ?Operation not permitted|does not support the pidfd_(open|getfd)",
        "From torch 2.5, such a tensor is shared through `pidfd_getfd`, which containers often forbid and old kernels "
        "lack. torch 2.4 refuses to share it. Trainers send weights to vLLM and SGLang in this way.",
        ("Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:False for the process that sends.",),
        since="2.5",
        sign=("lib/libc10_cuda.so", r"pidfd_getfd"),
    ),
    Change(
        "PYTORCH_ALLOC_CONF",
        r"PYTORCH_CUDA_ALLOC_CONF is deprecated",
        "Only torch 2.9 warns of the old name, and it is reported to ignore `expandable_segments` under the new one.",
        ("Or keep PYTORCH_CUDA_ALLOC_CONF, which every release reads.",),
        releases="2.9",
        sign=("lib/libc10.so", r"PYTORCH_CUDA_ALLOC_CONF is deprecated"),
    ),
    Change(
        "Reducing float8 tensors with NCCL",
        r"Float8 dtypes are not curren\w+ supported for NCCL reductions",
        "NCCL reduces float8 from torch 2.8, and is reported to need a GPU of capability 9.0 for it.",
        ("Or convert the tensor to bfloat16 around the collective.",),
        releases="2.4-2.7",
        sign=("lib/libtorch_c[pu]*.so", r"Float8 dtypes are not curren\w+ supported for NCCL"),
    ),
    Change(
        "A scaled sum of bfloat16 with NCCL",
        r"PreMulSum Data type must be half, float, or double",
        "NCCL's scaled sum takes no bfloat16. FSDP2 uses it when its divide factor is set.",
        ("Or set `reduce_dtype=torch.float32`, which is safer: some later releases are reported to give zeros.",),
        releases="2.4-2.8",
        sign=("lib/libtorch_c[pu]*.so", r"PreMulSum Data type must be half, float, or double"),
    ),
    Change(
        "ROCm with pynvml and without amdsmi",
        r"name 'amdsmi' is not defined",
        "torch 2.4 takes NVIDIA's `pynvml`, which DeepSpeed brings, as a sign that `amdsmi` is there.",
        ("Or install `amdsmi`, or uninstall `pynvml` and `nvidia-ml-py`.",),
        releases="2.4",
        sign=("cuda/__init__.py", r"(?m)^        import amdsmi"),
    ),
    Change(
        "ROCR_VISIBLE_DEVICES is not counted",
        r"device < num_gpus INTERNAL ASSERT FAILED at \S*HIPContext",
        "`device_count` ignores the variable, which Ray sets for each worker, and so counts GPUs that HIP hides.",
        ("Or set HIP_VISIBLE_DEVICES in its place. With Ray, set RAY_EXPERIMENTAL_NOSET_ROCR_VISIBLE_DEVICES=1.",),
        releases="2.4-2.5",
        sign=("cuda/__init__.py", r"(?s)\A(?!.*ROCR_VISIBLE_DEVICES)"),
    ),
    Change(
        "A gradient on an accelerator that its node has no stream for",
        r"opt_ready_stream && opt_parent_stream",
        "torch 2.8 added this check to autograd. It is reported where compiled code has a scalar parameter on the CPU "
        "and inputs on a GPU, and where CUDA is used while a PrivateUse1 backend is registered.",
        ("Move every parameter to the inputs' device, and import no other backend. Or move to torch 2.7.",),
        since="2.8",
        sign=("lib/libtorch_cpu.so", r"opt_ready_stream && opt_parent_stream"),
    ),
    worded(
        "A generator's state is shared by all captures of CUDA graphs",
        r"Offset increment outside graph capture|generator not in capture mode",
        "lib/libtorch_cuda.so",
        "2.4-2.11",
        "A generator has one flag for whether it is being captured, so a failed capture, or one in another thread, "
        "upsets its next use. Later releases keep a state for each capture.",
        "Or look for an earlier error in a capture. Give a generator of your own to `register_generator_state` first.",
    ),
    worded(
        "NCCL guesses a rank's device",
        r"Guessing device ID based on global rank",
        "lib/libtorch_cuda.so",
        "2.9-2.15",
        "It is a warning that the group has no device yet, so the device is taken from the rank. It is also reported "
        "under TORCH_DISTRIBUTED_DEBUG=DETAIL, whose wrapper does not pass `device_id` on.",
        "Or give `init_process_group` a `device_id`.",
    ),
    Change(
        "Nearest upsampling of a very large video",
        r"upsample_nearest3d(_backward)? only supports (in|out)put tensors with less than INT_MAX",
        "The CUDA kernel takes fewer than 2**31 elements. A video VAE's decoder can exceed that.",
        ("Or upsample in parts, as diffusers' `vae.enable_tiling()` does.",),
        releases="2.5-2.6",
        sign=("lib/libtorch_cuda.so", "upsample_nearest3d only supports output tensors with less than INT_MAX"),
    ),
    worded(
        "Bilinear upsampling of a very large channels-last tensor",
        r"upsample_bilinear2d_nhwc only supports (in|out)put tensors with less than INT_MAX",
        "lib/libtorch_cuda.so",
        "2.4-2.13",
        "The CUDA kernel takes fewer than 2**31 elements.",
        "Or split the batch.",
    ),
]
