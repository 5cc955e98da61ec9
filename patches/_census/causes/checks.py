"""What earlier releases run, and a later one refuses."""

from __future__ import annotations

from . import Change

_ELSEWHERE = Change(
    "A DTensor whose shard is on another device",
    r"Attempted to set the storage of a tensor on device '\S+' to a storage on different device",
    "From torch 2.9, `detach`, `.data` and views fail if the DTensor and its shard are on different devices. They are "
    "after `model.to(gpu)` under FSDP2's `CPUOffloadPolicy`, which puts the shards back on the CPU.",
    ("Do not move a model that FSDP2 offloads. Move the tensors of its `state_dict()` instead.",),
    releases="2.9+",
    raised_in="_save_to_state_dict",
)

CHECKS = [
    Change(
        "A tied parameter in two FSDP2 groups",
        r"is shared with a parameter already managed by another FSDP group",
        "Earlier releases sharded it twice without a word, which untied it. Often it is the embedding and the head.",
        ("Shard the modules that share it in one call, `fully_shard([embedding, head])`, or leave both to the root.",),
        releases="2.12+",
    ),
    Change(
        "FSDP2 shards a parameter that is not contiguous",
        r"FSDP does not support non-contiguous parameters",
        "Earlier releases did not check. Often the model is in `channels_last`, or a weight was transposed.",
        ("Set `parameter.data = parameter.data.contiguous()` before `fully_shard`.",),
        releases="2.6+",
    ),
    Change(
        "Collectives of different kinds in one coalescing block",
        r"Coalescing manager requires all collectives to be the same type",
        "Earlier releases ran all of them as the first one's kind, without a word.",
        ("Give each kind of collective a block of its own.",),
        releases="2.12+",
    ),
    Change(
        "Assigning to a mesh's attributes",
        r"property '(device_type|mesh|mesh_dim_names)' of 'DeviceMesh' object has no setter"
        r"|can't set attribute '(mesh|mesh_dim_names)'",
        "`device_type`, `mesh` and `mesh_dim_names` became properties that cannot be set.",
        ("Make a new mesh with the values that you want.",),
        releases="2.10+",
    ),
    Change(
        "A mesh whose sizes are not Python's integers",
        r"sizes \(.{0,200}\) and strides \(.{0,200}\) don't match",
        "The layout of a mesh takes only `int`, and not NumPy's integers.",
        ("Convert each size with `int()`.",),
        releases="2.10+",
    ),
    Change(
        "DeviceMesh.from_group(mesh_dim_names=)",
        r"Must pass mesh_dim_names if passing multiple ProcessGroups",
        "A mesh that is made of several groups needs a name for each.",
        ("Pass `mesh_dim_names`, which every release takes.",),
        releases="2.7+",
    ),
    Change(
        "Placements are compiled classes",
        r"incompatible constructor arguments.{0,100}torch\._C\._distributed\.(Partial|Shard|StridedShard)\(",
        "Their constructors check their arguments' types. `Partial` takes a string, and not a `ReduceOp`.",
        ("Write `Partial('sum')`, and give `Shard` an integer.",),
        releases="2.10+",
    ),
    Change(
        "Partial placements of different reductions",
        r"Mixed Partial reduce types are not supported",
        "Their result depends on the order of the reductions, which earlier releases chose without a word.",
        ("Reduce one of them first, with `redistribute`.",),
        releases="2.11+",
    ),
    Change(
        "An in-place operator that would change a placement",
        r"in-place operations that require placement changes are not supported",
        "Earlier releases ran it, often to wrong values. The tensor may be Partial, as a sum or a norm of shards is, "
        "or an earlier operator may have placed it otherwise than it did there.",
        ("Or use the operator that returns a new tensor, or call `full_tensor()` first.",),
        releases="2.10+",
        patches="sharding.in-place",
    ),
    Change(
        "`from_local` of a DTensor",
        r"the local_tensor argument only accepts torch\.Tensor but got",
        "Earlier releases nested one DTensor in another. Often a model is parallelised twice.",
        ("Use `redistribute` on what is a DTensor already.",),
        releases="2.10+",
    ),
    Change(
        "A module that is parallelised twice",
        r"distribute_module should only be called once on a module",
        "Earlier releases added its hooks again. Often two entries of a plan match it, or two libraries apply plans.",
        ("Apply one style to each module, once.",),
        releases="2.7+",
    ),
    Change(
        "A Partial tensor in a checkpoint",
        r"checkpointing related operations are not supported for DTensor with partial",
        "Earlier releases saved one rank's part of the sum in place of the whole.",
        ("Redistribute it to `Replicate()` before the save.",),
        releases="2.10+",
    ),
    Change(
        "A tensor of another size than the checkpoint's",
        r"Size mismatch between saved",
        "Earlier releases loaded the part that overlaps, without a word.",
        ("Make the model with the sizes that were saved, such as a padded vocabulary, or leave the key out.",),
        releases="2.6+",
    ),
    Change(
        "A pipeline's `step` without gradients",
        r"step\(\) requires gradients to be enabled",
        "A schedule that has a loss refuses to step under `torch.no_grad()`.",
        ("Call `schedule.eval(...)`.",),
        releases="2.9+",
    ),
    Change(
        "A split backward pass through compiled stages",
        r"schedule is not supported with stage modules that have used torch\.compile",
        "A compiled backward pass is one step, which the zero-bubble schedules cannot split.",
        ("Use a schedule with a whole backward pass, such as Interleaved1F1B, or do not compile.",),
        releases="2.7+",
    ),
    Change(
        "A rank that is listed twice in a group",
        r"ranks list must not contain duplicate entries",
        "`new_group` checks its ranks. The first and the last stage of a pipeline of one are a common cause.",
        ("Pass `sorted(set(ranks))`.",),
        releases="2.12+",
    ),
    Change(
        "`torch.distributed.nn.functional` under the compiler",
        r"torch\.distributed\.nn\.functional\.\w+ is not supported under torch\.compile",
        "These collectives refuse to be traced.",
        ("Use those of `torch.distributed._functional_collectives`.",),
        releases="2.12+",
    ),
    Change(
        "An integer among Adam's betas",
        r"betas must be either both floats or both Tensors",
        "Adam and AdamW check the types of `betas`, so `(0, 0.99)` is refused.",
        ("Write `(0.0, 0.99)`, or convert each with `float()`.",),
        releases="2.6+",
    ),
    Change(
        "A subclass of AdamW that skips its `__init__`",
        r"'<=' not supported between instances of 'float' and 'dict'",
        "AdamW now derives from Adam, so `super(AdamW, self).__init__(params, defaults)` gives Adam a dict for `lr`.",
        ("Call `torch.optim.Optimizer.__init__(self, params, defaults)`.",),
        releases="2.7+",
        raised_in="optim/adam.py",
    ),
    Change(
        "An AdamW that is made from another's settings",
        r"AdamW\.__init__\(\) got an unexpected keyword argument 'decoupled_weight_decay'",
        "AdamW now derives from Adam, so its `defaults` and groups hold this key, which its constructor does not take.",
        ("Leave the key out when you pass them on.",),
        releases="2.7+",
    ),
    Change(
        "Going twice through a compiled backward pass",
        r"compiled with non-empty donated buffers",
        "The compiled backward pass reuses the memory of saved tensors by default, so it cannot keep its graph.",
        ("Set `torch._functorch.config.donated_buffer = False` before compiling.",),
        releases="2.6+",
    ),
    Change(
        "A whole graph that was not compiled",
        r"fullgraph=True found no compiled frames",
        "Earlier releases ran the function as it is where the compiler skips it, as under a dispatch mode.",
        ("Leave out `fullgraph=True`, or call the function outside the mode.",),
        releases="2.13+",
    ),
    Change(
        "The compiler's onnxrt backend",
        r"Invalid backend: 'onnxrt'",
        "It was removed.",
        ("Export the model with `torch.onnx.export`, and run that.",),
        releases="2.9+",
    ),
    Change(
        "Gradients of flex_attention on the CPU",
        r"FlexAttention does not support backward on CPU",
        "Earlier releases computed them when the call was not compiled.",
        ("Run it on an accelerator or under `torch.no_grad()`, or use `scaled_dot_product_attention`.",),
        releases="2.11+",
    ),
    Change(
        "A mask together with `is_causal`",
        r"Explicit attn_mask should not be set when is_causal=True",
        "Earlier releases refused it only in some kernels, and applied both in the others.",
        ("Put the causal part into the mask, and pass `is_causal=False`.",),
        releases="2.14+",
    ),
    Change(
        "torch.cholesky and torch.qr",
        r"is now removed.{0,100}torch\.(linalg\.)?(cholesky|qr)\b",
        "They were deprecated, and now only raise.",
        ("Write `torch.linalg.cholesky` or `torch.linalg.qr`, which every release has.",),
        releases="2.14+",
    ),
    Change(
        "Hybrid sharding on a mesh without names",
        r"Please init the 2D mesh for HSDP with mesh_dim_names",
        "`fully_shard` needs names for a mesh of two dimensions. Earlier releases did not.",
        ("Pass `mesh_dim_names=('replicate', 'shard')` to `init_device_mesh`.",),
        releases="2.6+",
    ),
    Change(
        "FSDP copies a dataclass to cast its tensors",
        r"is declared with init=False, it cannot be specified with replace|InitVar '\w+' must be specified with replace"
        r"|replace\(\) should be called on dataclass instances",
        "FSDP1 from torch 2.5, and FSDP2 from 2.8, rebuild each dataclass among the inputs with `dataclasses.replace`.",
        ("Let the constructor take every field, or pass a plain object or a dict.",),
        releases="2.5+",
        raised_in="_apply_to_tensors",
    ),
    Change(
        "FSDP2 rebuilds a dataclass with its own constructor",
        r"Failed to reconstruct dataclass",
        "FSDP2 now finds the tensors inside dataclasses, and puts them back with `dataclasses.replace`.",
        ("Let the constructor take each field by its name, or pass the tensors outside the dataclass.",),
        releases="2.12+",
    ),
    Change(
        "FSDP1 shards a scalar parameter",
        r"FSDP doesn't support sc?alar parameters",
        "torch 2.4 did not check. Often it is a learnt temperature or scale.",
        ("Give it the shape `(1,)`, or put it in `ignored_states`.",),
        releases="2.5+",
    ),
    Change(
        "A view of a DTensor under inference mode",
        r"Cannot set version_counter for inference tensor",
        "A DTensor that was made outside inference mode cannot be detached inside it, as `state_dict()` does. Only "
        "torch 2.5 to 2.9 can. No release takes other views of it there, such as a transpose or a slice.",
        ("Use `torch.no_grad()` in place of `torch.inference_mode()`.",),
        releases="2.4,2.10+",
        last_frame=r"\.detach\(\)|_save_to_state_dict",
    ),
    Change(
        "A negative dimension in a Shard",
        r"Shard dim -\d+ in placements .{0,200}must be normalized",
        "Factories such as `zeros`, and `grad_placements`, no longer take a dimension that counts from the end.",
        ("Write `Shard(tensor.ndim - 1)` for `Shard(-1)`.",),
        releases="2.10+",
    ),
    Change(
        "A view that drops a sharded dimension of size 1",
        r"This operation would remove or reshape sharded dimension",
        "`view` and `squeeze` refuse it, also inside `linear` and on a mesh of one rank. Earlier releases gathered the "
        "tensor. Often it is a batch of one that is sharded along the batch.",
        ("Or redistribute that dimension to `Replicate()` first.",),
        patches="sharding.strided-views",
        releases="2.13+",
    ),
    Change(
        "A FakeProcessGroup that is made directly",
        r"FakeProcessGroup: No constructor defined|FakeProcessGroup cannot be constructed directly",
        "Its constructor is no longer public.",
        ("Call `init_process_group('fake', store=FakeStore(), rank=rank, world_size=size)`, and use that group.",),
        releases="2.10+",
    ),
    Change(
        "A library replaces the check of a checkpoint's plan",
        r"can only join an iterable",
        "`_validate_global_plan` now returns a list of faults. It returned True for a sound plan, as a library's "
        "replacement still does.",
        ("Let the replacement return `[]`, or move to a release of the library that does.",),
        releases="2.12+",
        raised_in="default_planner.py",
    ),
    Change(
        "Selective checkpointing under hooks for saved tensors",
        r"saved_tensors_hooks context .{0,30}is active around a selective activation checkpoint",
        "The tensors that the policy saves used to bypass such hooks, as those of offloading. torch 2.14 and 2.15 "
        "warn, and later releases demand a choice.",
        ("From torch 2.14, pass `respect_saved_tensors_hooks=False` to `checkpoint` to keep the old behaviour.",),
        releases="2.16+",
    ),
    Change(
        "Selective checkpointing recomputes other operators",
        r"invocation index \S+ encountered during backward but not found in storage",
        "The recomputation must now repeat every operator of the forward pass, and not only the saved ones. FSDP2's "
        "hooks inside the checkpoint do not, and neither does a cache such as autocast's.",
        (
            "If the operator is the profiler's, add `_record_function_enter_new.default` and "
            "`_record_function_exit._RecordFunction` of `torch.ops.profiler` to the set "
            "`torch.utils.checkpoint.SAC_IGNORED_OPS`.",
            "Or keep sharded modules and caches out of the checkpointed code.",
        ),
        releases="2.13+",
    ),
    Change(
        "Reentrant checkpointing in a pipeline's stage",
        r"torch\.utils\.checkpoint is incompatible with \.grad\(\)",
        "A stage now infers its gradients' shapes with `torch.autograd.grad`, whatever the schedule.",
        ("Pass `use_reentrant=False` to `checkpoint`.",),
        releases="2.12+",
        raised_in="_backward_metadata_inference",
    ),
    _ELSEWHERE,
    _ELSEWHERE._replace(raised_in="", assumes="that the tensor is a DTensor. Other subclasses give this error too."),
    Change(
        "An opaque type without torch's base class",
        r"(Opaque type|Custom class) <class .{0,200}? must subclass torch\._(opaque|custom_class)_base",
        "torch 2.10 registered any class. torch 2.11 demands its metaclass of all, and later releases of those that "
        "are passed by reference.",
        ("Derive from the class that the message names, where torch has it.",),
        releases="2.11+",
    ),
    Change(
        "`trunc_normal_` of a tensor without values",
        r"_local_scalar_dense|Data-dependent (branching|jump)|Could not guard on data-dependent",
        "From torch 2.12 it draws again until every value is within the bounds, so it must read them. Fake tensors "
        "and whole graphs do not allow that.",
        ("Initialise on the meta device or on a real one, outside the compiled function.",),
        releases="2.12+",
        raised_in="_no_grad_trunc_normal_",
    ),
    Change(
        "A compiled function gives no gradient to a tensor that is still being communicated",
        r"element 0 of tensors does not require grad and does not have a grad_fn",
        "The compiler unwraps an input that is an AsyncCollectiveTensor, as tensor parallelism gives, and so takes it "
        "for one that needs no gradient.",
        (),
        releases="2.12+",
        patches="collectives.compiled-inputs",
        assumes="that a compiled function takes the result of a collective. Frozen weights give this error too.",
    ),
    Change(
        "Making a Parameter in a whole graph",
        r"Attempted to use 'torch\.nn\.Parameter\(\)' constructor with Dynamo",
        "Earlier releases traced the constructor. Now it breaks the graph.",
        ("Make it outside the compiled function, or set `torch._dynamo.config.graph_break_on_nn_param_ctor = False`.",),
        releases="2.9+",
    ),
    Change(
        "One tensor twice in a compiled autograd function",
        r"autograd\.Function\.apply: duplicate tensor input",
        "Earlier releases traced it. Now it breaks the graph.",
        ("Pass `x.view_as(x)` for the second, or compile without `fullgraph=True`.",),
        releases="2.13+",
    ),
    Change(
        "The compiler's settings in another thread",
        r"FailOnRecompileLimitHit|hit config\.recompile_limit \(8\)",
        "A value that is assigned in `torch._dynamo.config` now holds only in the thread that assigned it. A server's "
        "threads, and those that recompute checkpoints in a GPU's backward pass, see the default limit of 8.",
        ("Set `recompile_limit` in the thread that compiles, or from torch 2.13 pass it to `torch.compile`.",),
        releases="2.12+",
        assumes="that the program raised the limit. Otherwise, TORCH_LOGS=recompiles shows why it compiles so often.",
    ),
    Change(
        "A compiled operator that returns its input, where CI is set",
        r"\(with implementation in \?\?\?\): The output of this custom operator",
        "The first run of a compiled graph checks that no operator of a `Library` returns an alias that its schema "
        "does not declare. It raises if the variable CI is set, and warns otherwise.",
        ("Return a clone, or set `torch._functorch.config.error_on_custom_op_aliasing = False`.",),
        releases="2.11+",
    ),
    Change(
        "flex_attention over one key for a batch of queries",
        r"Expect query and key/value to have the same batch size, or non-none block_mask",
        "torch 2.5 broadcast the key and the value without a mask when the call was not compiled.",
        ("Expand the key and the value to the query's batch, or pass a `block_mask` for that batch.",),
        releases="2.6+",
    ),
    Change(
        "AdamW's groups are replaced by those of an earlier release",
        r"KeyError: 'decoupled_weight_decay'",
        "Adam and AdamW read this key from each group. `load_state_dict` adds it, and assigning the groups does not.",
        ("Load the state with `load_state_dict`, or add the key to each group: True for AdamW, and False for Adam.",),
        releases="2.7+",
        raised_in="optim/adam.py",
    ),
]
