"""Changes between releases that no name or signature shows, and errors that only look like one."""

from __future__ import annotations

from . import Change

# `__getattr__` serves these, so the census does not see them.
_MATMUL_SETTINGS = {
    "allow_fp16_accumulation": "2.7",
    "fp32_precision": "2.9",
    "allow_bf16_reduced_precision_reduction_split_k": "2.10",
    "allow_fp16_reduced_precision_reduction_split_k": "2.10",
    "prefer_cublaslt_grouped_gemm": "2.14",
}

_NEWEST_PYTHON = {"3.12": "2.4", "3.13": "2.6", "3.14": "2.10", "3.15": "2.15"}
"""The first release that compiles on each."""

CHANGES = [
    Change(
        "The implementation behind `backend='nccl'`",
        r"Failed to initialize NCCL communicator|NCCL Last Error:|nccl2 requires at least one CUDA device",
        "From torch 2.15, `nccl` means a new implementation, nccl2. It is reported to choose a rank's GPU by itself, "
        "which can put two ranks on one. It also gives the usual faults of a network or a driver in new words.",
        (
            "Pass `device_id` to `init_process_group`.",
            "Set TORCH_DIST_USE_NCCL2=0 to see whether the earlier implementation fails too.",
        ),
        since="2.15",
        releases="2.15+",
        names="nccl2 TORCH_DIST_USE_NCCL2",
    ),
    Change(
        "A parameter that is sharded twice over the same ranks",
        r"Cannot concatenate overlapping meshes|Invalid mesh_dim_names \((?P<dim>'\w+'), (?P=dim)\)",
        "`fully_shard` met a parameter that is a DTensor on its mesh already. Either a module that two parents share "
        "was sharded under both, or tensor parallelism has the same dimension. No release takes that.",
        ("Shard a shared module once, on its own, before its parents. Give each kind of parallelism its dimension.",),
        last_frame=r"device_mesh\.py",
        raised_in="_fsdp_param.py",
    ),
    Change(
        "A pipeline's inputs change their shape",
        r"Mismatch in shape: grad_output",
        "A stage keeps the shapes of its first microbatch, and sizes its buffers by them. From torch 2.12 it no "
        "longer checks the later ones, so the error comes in the backward pass.",
        ("Pad the batches to one shape, make their size a multiple of the microbatches, or make new stages.",),
        since="2.12",
        raised_in="pipelining/_backward.py",
    ),
    Change(
        "An optimiser's saved state lacks a trainable parameter",
        r"float\(\) argument must be a string or a real number, not 'dict'",
        "An optimiser keeps no state for a parameter that has had no gradient. With `flatten_optimizer_state_dict`, "
        "torch 2.10 to 2.15 put empty dicts in its place.",
        ("Or freeze the parameter.",),
        releases="2.10-2.15",
        last_frame=r"(?s)in __setstate__.*'step'",
        raised_in="_load_optim_state_dict",
        patches="checkpoint.unused-parameters",
    ),
    Change(
        "ShardedGradScaler with a fused optimiser",
        r"output with shape \[\] doesn't match the broadcast shape \[1\]",
        "The two do not work together on any release. transformers makes the fused AdamW its default from torch 2.8, "
        "so FSDP1 in float16 starts to fail there.",
        ("Pass `fused=False`, which is `optim='adamw_torch'` in transformers, or train in bfloat16.",),
        since="2.8",
        last_frame=r"in _fused_adam",
        raised_in="grad_scaler.py",
    ),
    *(
        Change(
            f"torch.compile on Python {python}",
            rf"(Dynamo|torch\.compile) is not supported on Python {python}\b",
            f"torch {since} is the first release that compiles on this Python.",
            (f"Move to torch {since}, or to an older Python, or run without `torch.compile`.",),
            since=since,
        )
        for python, since in _NEWEST_PYTHON.items()
    ),
    *(
        Change(
            f"torch.backends.cuda.matmul.{name}",
            rf"Unknown attribute {name}\b",
            f"torch {since} is the first release that has this setting, and no patch covers it.",
            (f"Move to torch {since}, or guard the use with `hasattr`.",),
            since=since,
            names=name,
        )
        for name, since in _MATMUL_SETTINGS.items()
    ),
    Change(
        "torch.load(weights_only=)",
        r"Weights only load failed|WeightsUnpickler error|Unsupported (global: GLOBAL|operand \d|class )"
        r"|Cannot use '*weights_only=True|'torch\.load' with 'weights_only=False'|must be imported to load"
        r"|UnpicklingError.{0,200}allowlist",
        "The default is True from torch 2.6, so that loading a file cannot run code. It was False, with a warning in "
        "2.4 and 2.5. compatpatch leaves the default alone, because it protects you.",
        (
            "Allow the classes that the error names: `torch.serialization.add_safe_globals([TheClass])`. For DTensors, "
            "`import torch.distributed.tensor` first.",
            "If you trust the file, write `torch.load(file, weights_only=False)`, which every release takes.",
            "Where the call is in a library and leaves the keyword out, set TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD=1.",
            "A safetensors file gives this error too, before torch 2.13. Use `safetensors.torch.load_file`.",
        ),
        since="2.6",
        names="weights_only torch.load",
    ),
    Change(
        "A scheduler has more or fewer rates than its optimiser has groups",
        r"zip\(\) argument \d is (shorter|longer) than",
        "From torch 2.10 the schedulers pair groups and rates strictly. Earlier releases dropped the surplus without a "
        "word, so a group could go unscheduled. compatpatch leaves this alone, because it protects you.",
        (
            "Make the scheduler after the last change to `optimizer.param_groups`, such as `add_param_group` or a "
            "library's wrapping of the optimiser, and let `get_lr` return one rate for each group.",
            "When resuming, give the optimiser the same groups as the run that saved the scheduler.",
        ),
        since="2.10",
        names="lr_scheduler LRScheduler LambdaLR param_groups",
        raised_in="lr_scheduler.py",
    ),
    Change(
        "torch.utils.data.Sampler(data_source=)",
        r"object\.__init__\(\) takes exactly one argument",
        "torch 2.10 removed `Sampler.__init__`, which never used its argument.",
        ("Or call `super().__init__()` with no argument, which every release takes.",),
        since="2.10",
        last_frame=r"(?i)sampler|__init__\((data_source|(self\.)?dataset|None)\b",
        patches="names.sampler",
    ),
    Change(
        "A module's parameters are in a plain dict",
        r"'dict' object has no attribute '(\w+)'",
        "From torch 2.5 a module's `_parameters`, `_buffers` and `_modules` are dicts. They were OrderedDicts, which "
        "take attributes and have `move_to_end`.",
        ("Move to a release of the library that knows this, or to torch 2.4.",),
        since="2.5",
        last_frame=r"\._(parameters|buffers|modules)\.\w",
    ),
    Change(
        "torch.distributed.init_process_group(device_id=)",
        r"'int' object has no attribute '(index|type)'",
        "torch 2.8 is the first release that takes a number for `device_id`.",
        ("Pass `torch.device('cuda', index)`, which every release takes.",),
        since="2.8",
        last_frame=r"(?s)distributed_c10d\.py.*device_id",
    ),
    Change(
        "torch.distributed.ProcessGroup(store, rank, size, options)",
        r"incompatible constructor arguments.{0,200}_distributed_c10d\.ProcessGroup\(",
        "From torch 2.6 the constructor takes a store, a rank and a size. Before, it needed the group's options too.",
        ("Pass the options only before torch 2.6. From then on, the patch names.group-options accepts them.",),
        since="2.6",
    ),
    Change(
        "A process group without a backend for the CPU",
        r"No backend type associated with device type cpu|A CPU backend must be enabled for async save",
        "A tensor on the CPU went to a group that has only the accelerator's backend, as `backend='nccl'` gives. From "
        "torch 2.6, `init_process_group()` without a backend gives that too. Before, it added gloo.",
        ("Pass `backend='cpu:gloo,cuda:nccl'`, or move the tensor to the accelerator.",),
        since="2.6",
    ),
    Change(
        "A collective on another device than its group's",
        r"collective on tensor not on device passed to init_process_group",
        "The tensor is on another GPU than the `device_id`, usually GPU 0 because the current device was never set. On "
        "torch 2.6, `parallelize_module` gets there by broadcasting the random state, which earlier releases did not.",
        ("Call `torch.cuda.set_device(local_rank)` before anything else.",),
    ),
    Change(
        "A pipeline's inputs change their shape",
        r"Stage \d+ forward (in|out)puts: value \d+ has a \w+ mismatch",
        "A stage keeps the shapes and dtypes of its example inputs or its first step, and sizes its buffers by them.",
        ("Pad the batches to one shape and drop a short last one, or make new stages.",),
    ),
    Change(
        "`fully_shard` is a function and a module",
        r"'function' object has no attribute '(FSDP\w+|UnshardHandle)'",
        "In `torch.distributed._composable.fsdp`, the function hides the module of its name. Libraries take that path "
        "before torch 2.6, which moved the module to `torch.distributed.fsdp._fully_shard._fully_shard`.",
        ("Move to torch 2.6, or get the module with `importlib.import_module`.",),
        since="2.6",
    ),
    Change(
        "`standalone_compile` is a function and a module",
        r"<function standalone_compile at \w+> does not have the attribute",
        "In `torch._inductor`, the function hides the module of its name. Before Python 3.11, `mock.patch` of a name "
        "in the module finds the function. vLLM patches it so from torch 2.10.",
        ("Use Python 3.11 or later, or `patch.object(sys.modules['torch._inductor.standalone_compile'], ...)`.",),
        since="2.8",
    ),
    Change(
        "torch.hub.load(trust_repo=)",
        r"EOFError|Untrusted repository|reading from stdin while output is captured",
        "From torch 2.11 it asks at the terminal before it runs a repository that is new to it. Before, it warned.",
        ("If you trust the repository, pass `trust_repo=True`, which every release takes.",),
        since="2.11",
        names="trust_repo",
        raised_in="_check_repo_is_trusted",
    ),
    Change(
        "The order of a mesh's dimensions",
        r"Mesh dim indices should be in ascending order",
        "A slice must name the dimensions in the mesh's order, each once. torch 2.10 also refuses the right order if a "
        "flattened dimension of size 1 comes before another.",
        ("Put the names in order. On torch 2.10, leave out the dimensions of size 1, or move to torch 2.11.",),
    ),
    Change(
        "A view that flattens an inner sharded dimension",
        r"Attempted to flatten (sharded dimension|multiple dimensions)",
        "torch 2.8 to 2.11 refuse it, also inside `linear` and `matmul`. Earlier releases gathered the tensor, and "
        "later ones give a strided shard.",
        ("Or redistribute first, so that only the first of the flattened dimensions is sharded.",),
        patches="sharding.strided-views",
    ),
    Change(
        "A view of a sharded dimension",
        r"Sharding propagation failed for \S*aten\.(_unsafe_)?view\b",
        "torch 2.8 to 2.11 refuse to flatten an inner sharded dimension, also inside `linear` and `matmul`. From 2.8, "
        "`view` refuses to split a dimension across its shards too.",
        ("Or redistribute before the view.",),
        patches="sharding.strided-views",
        assumes="that the error above this one, which it wraps, is about flattening or splitting.",
    ),
    Change(
        "A view that cuts across shards",
        r"Attempted to (flatten unevenly sharded|split the sharded) dimension|Cannot (un)?flatten unevenly sharded",
        "From torch 2.8, `view` refuses more and more of the shapes that need communication, such as heads that do not "
        "divide among the ranks. Earlier releases gathered the tensor, or gave wrong shards.",
        ("Make the dimension's size a multiple of the ranks that shard it, or redistribute before the view.",),
    ),
    Change(
        "From Shard to Partial",
        r"redistribute from S\S* to P(artial)?\(sum\) not supported",
        "torch 2.14 is the first release that makes a Partial sum of a sharded tensor.",
        ("Redistribute to `Replicate()` first, or move to torch 2.14.",),
        since="2.14",
    ),
    Change(
        "Gradients of several dtypes in one FSDP2 group",
        r"FSDP reduce-scatter expects uniform gradient dtype",
        "Before torch 2.15, all the gradients of one `fully_shard` call must have one dtype. They also differ if, with "
        "a `reduce_dtype` and the sync off, only some of its parameters have accumulated one.",
        ("Give the modules of another dtype a `fully_shard` call of their own, or set the policy's `param_dtype`.",),
        since="2.15",
    ),
    Change(
        "torch._scaled_mm returns one tensor",
        r"values to unpack|'tuple' object has no attribute",
        "torch 2.4 returns the product and its largest magnitude. From 2.5 it returns only the product.",
        ("Take the first item if the result is a tuple.",),
        since="2.5",
        last_frame=r"\b_scaled_mm\(",
    ),
    Change(
        "Tensor.__dlpack__(stream=)",
        r"__dlpack__\(\) (takes 1 positional|got an unexpected keyword argument '(max_version|dl_device|copy))",
        "torch 2.9 added `max_version`, `dl_device` and `copy`, and takes `stream` only by keyword.",
        ("Write `__dlpack__(stream=stream)`, which every release takes.",),
        since="2.9",
    ),
    Change(
        "A BlockMask for other lengths",
        r"block_mask was created for",
        "From torch 2.6, `flex_attention` checks that the mask was made for the lengths of the query and the key.",
        ("Make a mask for each pair of lengths.",),
        since="2.6",
    ),
    Change(
        "A custom operator's annotations",
        r"infer_schema\(func\): (Parameter \w+|Return) has unsupported type (?![\w.\[]*(tuple|dict|any)\b)"
        r"((typing\.Optional\[)?list\[|(torch\.)?Tensor\b|(Optional|List|Sequence)\[|\S+ \| None"
        r"|(int|float|bool|str)\b)",
        "torch 2.7 is the first release that reads `list[int]`. Earlier ones fail on some uses of `X | None` and of "
        "`from __future__ import annotations` too.",
        ("Or write `typing.List` and `typing.Optional`, in a file without that import.",),
        since="2.7",
        patches="operators.annotations",
    ),
    Change(
        "A custom operator's parameter that no schema has",
        r"infer_schema\(func\): Parameter \w+ has unsupported type [\w.\[]*\b(tuple|dict|any)\b",
        "No release takes a tuple, a dict or `Any` as the parameter of an operator.",
        ("Use one of the types that the message lists, such as `Sequence[int]` for a tuple.",),
    ),
    Change(
        "A DeviceMesh or DTensor that another release saved",
        r"'DeviceMesh' object has no attribute '(_coordinate_on_dim|_device_type|_dim_group_\w+|_flatten_mesh_list"
        r"|_flatten_mapping|_hash|_layout|_mesh_dim_names|_parent_mesh|_rank_map|_root_mesh|_thread_id)'"
        r"|'DTensorSpec' object has no attribute '(shard_order|use_strided_shard\w+)'",
        "`torch.save` pickles a DTensor with its mesh's private fields, which differ between releases. A mesh that was "
        "loaded from a file has those of the release that wrote it.",
        ("To avoid the matter, save with `torch.distributed.checkpoint`, or save `full_tensor()`.",),
        patches="mesh.saved-*",
    ),
    Change(
        "An exported or scripted program that another release saved",
        r"does not match our current schema version|maximum supported version for reading is"
        r"|failed locating file (archive_format|serialized_\w+|constants\.pkl)|no item named 'version' in the archive"
        r"|is a zip archive \(did you mean|aten::\w+\(\) expected at most \d+ argument",
        "The file has a format, or calls an operator in a way, that this loader does not know. `torch.export` changed "
        "its archive in 2.8, and `torch.save`, `torch.jit.save` and `torch.export.save` each need their own `load`.",
        ("Save the model again on this release, or load it on the release that saved it.",),
    ),
    Change(
        "A file that is damaged, or is not a checkpoint",
        r"PytorchStreamReader failed (reading|locating file (data|\.data))|invalid load key|pickle data was truncated"
        r"|Invalid magic number; corrupt file",
        "Every recorded release reads the same container. Usually the save or the download was cut short, or the file "
        "is something else, such as a Git LFS pointer or safetensors.",
        ("Compare the file's size with the original's, and look at its first bytes.",),
    ),
    Change(
        "A pickle that another Python wrote",
        r"No module named 'pathlib\._local'|code\(\) (takes at most|argument \d+ must be)|unsupported pickle protocol",
        "The file holds objects whose pickled form differs between releases of Python. The metadata of a distributed "
        "checkpoint is such a pickle.",
        ("Load it with the Python that saved it.",),
    ),
    Change(
        "An error of a distributed checkpoint that Python 3.13 hides",
        r"cannot pickle code objects",
        "Before torch 2.12, a rank whose save or load fails pickles its traceback, which Python 3.13 and later refuse.",
        ("Move to torch 2.12, or run once on Python 3.12 or on one rank, to see the real error.",),
        since="2.12",
        raised_in="distributed/checkpoint",
    ),
    Change(
        "An attribute that a library adds to a checkpoint's metadata",
        r"'Metadata' object has no attribute '"
        r"(?!(planner_data|state_dict_metadata|storage_data|storage_meta|version)')",
        "In torch 2.9 to 2.11, `torch.distributed.checkpoint` saves only the fields that `Metadata` declares.",
        ("The patch acts when the checkpoint is saved. It cannot bring back what an earlier save dropped.",),
        patches="checkpoint.metadata-attributes",
        raised_in="checkpoint",
    ),
    Change(
        "A checkpoint whose metadata cannot be read",
        r"AssertionError\W+metadata is None",
        "From torch 2.10 this error stands for any failure to read `.metadata`: a wrong path, an unfinished save, or a "
        "file that another release wrote.",
        ("Call `FileSystemReader(path).read_metadata()` to see the real error.",),
    ),
    Change(
        "What torchaudio 2.9 removed",
        r"'torchaudio' has no attribute '(AudioMetaData|backend|info|io|sox_effects|\w+_audio_backends?)'"
        r"|No module named 'torchaudio\.(backend|io|sox_effects)|TorchCodec is required for",
        "The torchaudio that goes with torch 2.9 leaves reading and writing files to TorchCodec, and has no backends.",
        ("Use TorchCodec or soundfile, or stay on torch and torchaudio 2.8.",),
        since="2.9",
    ),
    Change(
        "Quantising exported programs",
        r"torch\.ao\.quantization\.(pt2e|quantize_pt2e|quantizer)\b",
        "torch 2.11 leaves this to torchao.",
        ("Import it from `torchao.quantization.pt2e`.",),
        since="2.11",
    ),
    Change(
        "A name that a library defines only on a newer torch",
        r"argument of type 'NoneType' is not iterable",
        "Some releases of transformers leave `ALL_PARALLEL_STYLES` as None before torch 2.5, and use it all the same.",
        ("Move to torch 2.5, or to a later transformers.",),
        last_frame="ALL_PARALLEL_STYLES",
    ),
    Change(
        "torch.onnx.export(dynamo=)",
        r"No module named 'onnxscript'",
        "The default is True from torch 2.9, and that exporter needs onnxscript.",
        ("Install onnxscript, or pass `dynamo=False`.",),
        since="2.9",
    ),
    Change(
        "torch.onnx.export(dynamo=)",
        r"Failed to convert 'dynamic_axes' to 'dynamic_shapes'|This is step \S*\d/3\S* of exporting the model to ONNX",
        "The error is from the exporter that uses `torch.export`, which is the default from torch 2.9.",
        ("Pass `dynamo=False` for the earlier exporter, or make the model exportable and give `dynamic_shapes`.",),
        since="2.9",
    ),
    Change(
        "The private modules of the TorchScript exporter",
        r"torch\.onnx\._internal\.(jit_utils|registration|onnx_proto_utils)\b"
        r"|import name '(jit_utils|registration|onnx_proto_utils)' from 'torch\.onnx\._internal'",
        "torch 2.9 moved them from `torch.onnx._internal` to `torch.onnx._internal.torchscript_exporter`.",
        ("Import them from there, or move to torch 2.8.",),
        since="2.9",
    ),
    Change(
        "Indexing with a list of indices",
        r"non-tuple sequence for multidimensional indexing",
        "From torch 2.8, `x[[rows, columns]]` warns that it will come to mean one index and not two.",
        ("Write `x[tuple(indices)]`, which means the same on every release.",),
        since="2.8",
    ),
    Change(
        "The two ways to set TF32",
        r"mix of the legacy and new APIs",
        "torch 2.9 added the `fp32_precision` settings, and raises when `allow_tf32` is read after they disagree.",
        ("Use one kind in the whole program, libraries included. Every release has `allow_tf32`.",),
        since="2.9",
        names="allow_tf32 fp32_precision",
    ),
    Change(
        "TCPStore(use_libuv=)",
        r"use_libuv was requested but",
        "The store uses libuv by default from torch 2.4, and this build of torch was made without it.",
        ("Set USE_LIBUV=0, or pass `use_libuv=False` where you make a `TCPStore`.",),
        since="2.4",
        names="use_libuv",
    ),
    Change(
        "torch.utils.checkpoint.checkpoint(use_reentrant=)",
        r"use_reentrant parameter should be passed explicitly",
        "Every recorded release warns if the keyword is left out, and then takes it to be True.",
        ("Pass `use_reentrant=False`, or True to keep the behaviour that you have.",),
        names="use_reentrant",
    ),
    Change(
        "The launcher's --local-rank",
        r"unrecognized arguments: --local-rank",
        "Every recorded release of `torch.distributed.launch` passes `--local-rank`. The script expects the "
        "`--local_rank` of torch 1.",
        ("Start it with `torchrun`, and read LOCAL_RANK from the environment.",),
    ),
    Change(
        "A function of torch 1 that only raises",
        r"was deprecated since version 1\.\d+ and is now removed(?!.{0,100}torch\.(linalg\.)?(cholesky|qr)\b)",
        "Every recorded release keeps the name only to raise an error.",
        ("Write the `torch.linalg` function that the error names. Its arguments and results may differ.",),
        names="torch.eig torch.lstsq torch.matrix_rank torch.solve torch.symeig",
    ),
    Change(
        "Gradients on several meshes, or of which only some are DTensors",
        r"aten\.(_foreach_norm|_foreach_mul_|stack)\S*: (got mixed|DTensor does not support cross-mesh)",
        "`clip_grad_norm_` takes the norms of all gradients in one call, which such gradients cannot share.",
        (),
        patches="training.mixed-gradients",
        raised_in="clip_grad.py",
    ),
    Change(
        "DTensors on different meshes",
        r"DTensor does not support cross-mesh|All operands in \S+ must have the same mesh"
        r"|pointwise computation across different mesh",
        "An operator takes DTensors of one mesh.",
        ("Put the operands on one mesh. Give an optimiser a group for each mesh, or `foreach=False`.",),
    ),
    Change(
        "A DTensor in a collective",
        r"Operator c10d\.\w+\.\w+ does not have a sharding|found no DeviceMesh from dtensor args for c10d",
        "The collectives of `torch.distributed` take plain tensors. DistributedDataParallel calls them on parameters.",
        ("Pass `to_local()` or `full_tensor()`, or let `redistribute` communicate.",),
    ),
    Change(
        "A kernel that lacks a dtype",
        r"'[\w:. ]+' not implemented for '\w+'",
        "This release has no such kernel for the dtype on this device. Each release adds some, above all for float8 "
        "and half precision. Which has this one is not recorded.",
        ("Convert the tensor around the call, or try a later release. To move float8 values, view them as uint8.",),
    ),
    Change(
        "FSDP2 shards a scalar parameter",
        r"fully_shard doesn't support sc?alar parameters",
        "No release shards a parameter without dimensions, such as a learnt temperature.",
        ("Give it the shape `(1,)`, or from torch 2.7 put it in `ignored_params`.",),
    ),
    *(
        Change(
            "An optimiser's saved state lacks a trainable parameter",
            errors,
            "An optimiser keeps no state for a parameter that has had no gradient, and the loader demands one.",
            ("Or freeze the parameter, or from torch 2.10 pass `StateDictOptions(strict=False)`.",),
            last_frame=last_frame,
            patches="checkpoint.unused-parameters",
        )
        for errors, last_frame in [
            ("Missing optimizer state for parameter", ""),
            ("KeyError", r"(?s)in _split_optim_state_dict.*_STATE\]\)\[fqn\]"),
        ]
    ),
    Change(
        "A plain tensor where the code expects a DTensor",
        r"'(Tensor|Parameter)' object has no attribute '(_local_tensor|_spec|device_mesh|full_tensor|placements"
        r"|redistribute|to_local)'",
        "Only a DTensor has this, on every release. The tensor was not distributed, or was replaced afterwards, or is "
        "a parameter that FSDP2 has gathered for the forward pass.",
        ("Distribute it, or test `isinstance(tensor, DTensor)` first.",),
    ),
    Change(
        "A plain tensor among DTensors",
        r"got mixed torch\.Tensor and DTensor",
        "Only the backward pass mixed them. Either it ran outside the `implicit_replication()` of the forward pass, or "
        "a gradient's formula makes a plain tensor, as some of torch's own do.",
        (
            "Call `backward` inside the same `implicit_replication()`, and make DTensors in your own `backward`.",
            "For torch's formulas, add `import compatpatch.auto`: see sharding.gradient-constants.",
        ),
        last_frame=r"in _engine_run_backward",
    ),
    Change(
        "A plain tensor among DTensors",
        r"got mixed torch\.Tensor and DTensor",
        "No release accepts a plain tensor, other than a scalar, in one call with a DTensor.",
        (
            "Distribute the tensor, or the module that holds it; or run the call under "
            "`torch.distributed.tensor.experimental.implicit_replication()` if it is the same on every rank.",
            "Under FSDP2, a weight is a DTensor outside its module's forward pass. From torch 2.8 so are the root's, "
            "if it is given `reshard_after_forward=True`.",
            "Before torch 2.11, FSDP2 fails so by itself if nested groups are recomputed after two forward passes.",
        ),
    ),
]

SAVED = (
    "If another release saved the object or state, and no patch reads it here, load it on that release and save plain "
    "tensors, which every release reads.",
)
"""What to add when the thing that is missing may have been stored."""
