"""What some releases changed under libraries and Pythons that do not expect it."""

from __future__ import annotations

from . import Change

BUGS = [
    Change(
        "torch.ao.quantization on Python 3.14",
        r"'typing\.Union' object has no attribute '__module__'",
        "The package sets an attribute on a `Union` as it is imported, which Python 3.14 refuses.",
        ("Or use an older Python.",),
        releases="2.4-2.8",
        raised_in="quantization",
        sign=("ao/quantization/__init__.py", r"(?m)^ObserverOrFakeQuantize\.__module__"),
    ),
    Change(
        "A module's parameters are in a plain dict",
        r"'dict' object has no attribute '_in_forward'",
        "From torch 2.5 a module's `_parameters` is a dict, on which DeepSpeed's ZeRO-3 cannot set an attribute. It is "
        "reported for modules that are added after `deepspeed.initialize`, such as adapters.",
        ("Update DeepSpeed, and add every module before `deepspeed.initialize`. Or move to torch 2.4.",),
        since="2.5",
        sign=("nn/modules/module.py", r"__setattr__\(.?_parameters.?, (\{\}|dict\(\))\)"),
    ),
    *(
        Change(
            f"A library registers its own {name} beside torch's",
            rf"\b{name} is already registered in optimizer",
            f"torch {since} added `torch.optim.{name}`. mmengine registers all of torch's optimisers by name, so "
            "another of that name collides.",
            ("Update the library, or register the other one under another name or with `force=True`.",),
            since=since,
            sign=("optim/__init__.py", rf"\b{name}\b"),
        )
        for name, since in {"Adafactor": "2.5", "Muon": "2.9"}.items()
    ),
    Change(
        "torch.jit.script of a module on Python 3.14",
        r"object has no attribute '__annotations__'\. Did you mean: '__annotate_func__'",
        "TorchScript reads `__annotations__` from the instance, which Python 3.14 no longer allows.",
        ("Or use Python 3.13.",),
        releases="2.4-2.9",
        sign=("jit/_check.py", r"(?s)\A(?!.*get_annotations).*nn_module\.__annotations__"),
    ),
    Change(
        "A gradient on another stream than its parameter's",
        r"AccumulateGrad node's stream does not match",
        "torch 2.10 added the warning. It is reported where DistributedDataParallel is made on a side stream, as "
        "Lightning does. It may cost a synchronisation or break a CUDA graph's capture.",
        (
            "Make the wrapper on the stream that trains, or call "
            "`torch.autograd.graph.set_warn_on_accumulate_grad_stream_mismatch(False)`.",
        ),
        since="2.10",
        sign=("autograd/graph.py", "set_warn_on_accumulate_grad_stream_mismatch"),
    ),
    Change(
        "pytree's LeafSpec",
        r"isinstance\(treespec, LeafSpec\)' is deprecated",
        "From torch 2.10, making a `LeafSpec` warns. It still works.",
        ("Write `spec.is_leaf()`, which every release has, or update the library that warns.",),
        since="2.10",
        sign=("utils/_pytree.py", r"isinstance\(treespec, LeafSpec\)` is deprecated"),
    ),
    Change(
        "TorchScript is deprecated",
        r"torch\.jit\.\w+' is (deprecated|not supported in Python 3\.14)",
        "From torch 2.10, TorchScript's functions warn. Libraries such as DeepSpeed call them when they are imported.",
        ("Filter the warning or update the library. In your own code, use `torch.compile` or `torch.export`.",),
        since="2.10",
        sign=("jit/_script.py", r"torch\.jit\.script` is deprecated"),
    ),
    Change(
        "An Enum as a constant of pytree",
        r"is an Enum subclass and is now natively supported",
        "From torch 2.12 the compiler takes an Enum as it is, and registering one warns. torchao does so on import.",
        ("Ignore it, or leave out `register_constant` from torch 2.12.",),
        since="2.12",
        sign=("utils/_pytree.py", "is an Enum subclass"),
    ),
    Change(
        "A device's package fails as torch is imported",
        r"Failed to load the backend extension",
        "From torch 2.5, `import torch` imports each installed backend, such as torch_npu. The error before this one "
        "says why that failed.",
        (
            "Install the backend's release for your torch, and set up its toolkit's environment.",
            "Or set TORCH_DEVICE_BACKEND_AUTOLOAD=0, and import the backend yourself where you need it.",
        ),
        since="2.5",
        sign=("__init__.py", r"Failed to load the backend extension"),
    ),
    Change(
        "A library overrides a kernel that torch overrides too",
        r"already a kernel registered from python overriding (bmm|topk|scatter_add|_fused_rms_norm|_foreach_mm)\S* "
        r"behavior for CUDA",
        "From torch 2.13, `torch._native` registers kernels in Python for some CUDA operators as torch is imported. "
        "vLLM's batch-invariant mode overrides `bmm` too.",
        ("Update the library, or pass `allow_override=True` to `Library.impl`. Or set TORCH_DISABLE_NATIVE_JIT=1.",),
        since="2.13",
        sign=("**/__init__.py", r"(?m)^(from \. import|   ) bmm_outer_product,"),
    ),
    Change(
        "vLLM finds no graph in Inductor's cache",
        r"failed to get the hash of the compiled graph|vLLM failed to compile the model\. The most likely",
        "Without `standalone_compile`, which torch 2.8 added, vLLM takes its graphs out of Inductor's cache. That "
        "fails if the cache is off, or after a compilation that failed or that ran at the same time.",
        ("Or delete ~/.cache/vllm/torch_compile_cache, or set VLLM_DISABLE_COMPILE_CACHE=1.",),
        releases="2.4-2.7",
        sign=("_inductor/__init__.py", r"(?s)\A(?!.*def standalone_compile)"),
    ),
    *(
        Change(
            "Saving a compiled graph that the cache does not take",
            errors,
            "`standalone_compile`, which vLLM uses from torch 2.8, saves only a graph that AOTAutograd's cache takes. "
            "A function under `allow_in_graph` is one thing that it does not take.",
            ("Set VLLM_DISABLE_COMPILE_CACHE=1, or find the reason with TORCH_LOGS=+torch._functorch._aot_autograd.",),
            since="2.8",
            last_frame=last_frame,
            sign=("_inductor/__init__.py", r"def standalone_compile"),
        )
        for errors, last_frame in [
            (
                r"AssertionError: CacheInfo\(artifacts|The compiled artifact is not serializable"
                r"|CompiledArtifact(\.save failed to save (since|due to no)| has no artifact)",
                "",
            ),
            (r"Assert", r"assert len\(cache_info\.aot_autograd_artifacts\) == 1"),
        ]
    ),
]
