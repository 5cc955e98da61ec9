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
]
