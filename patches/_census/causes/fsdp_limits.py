"""What earlier releases of FSDP refuse or fail on, and a later one runs."""

from __future__ import annotations

from . import Change

LIMITS = [
    Change(
        "`fully_shard` of a list of modules",
        r"'list' object has no attribute '__dict__'",
        "torch 2.4 shards one module in each call.",
        ("Or call it on each module.",),
        releases="2.4",
        patches="fsdp.keywords",
        raised_in="_composable",
    ),
    Change(
        "fully_shard(reshard_after_forward=None)",
        r"reshard_after_forward should be a bool or an int.{0,80}not None",
        "None, which keeps only the root gathered, came with torch 2.8.",
        ("Or leave the keyword out, which has that meaning on every release.",),
        releases="2.4-2.7",
        patches="fsdp.keywords",
    ),
    Change(
        "FSDP2 over uneven tensor-parallel shards",
        r"FSDP\+TP sharding does not support uneven sharding",
        "A parameter that both shard along its first dimension must divide among all their ranks.",
        ("Or pad that dimension, which is often the vocabulary, to a multiple of the ranks.",),
        releases="2.5-2.7",
    ),
    Change(
        "Hybrid sharding with tensor parallelism",
        r"Using TP with HSDP is not supported",
        "`fully_shard` takes a DTensor parameter only on a mesh of one dimension.",
        ("Or shard over all the data-parallel ranks, without replicas.",),
        releases="2.4",
    ),
    Change(
        "FSDP2 over a parameter on two model-parallel dimensions",
        r"FSDP only supports 1D TP",
        "`fully_shard` takes a DTensor of one dimension only, so experts cannot be tensor-parallel as well.",
        ("Or shard each parameter along one model-parallel dimension.",),
        releases="2.4-2.8",
        patches="fsdp.keywords",
        unpatched="2.4",
    ),
    Change(
        "FSDP2 and tensor parallelism on meshes of different origins",
        r"FSDP requires the DP and .{0,30}mesh to have the same parent mesh",
        "The mesh of `fully_shard` and that of a DTensor parameter must be slices of one mesh. A mesh from another "
        "call of `init_device_mesh`, such as one that a library made while it loaded the model, is not.",
        ("On any release, make one mesh with named dimensions, and give its slices to both.",),
        releases="2.4-2.9",
    ),
    Change(
        "FSDP2 on a subclass of ModuleList or ModuleDict",
        r"does not support containers that do not implement forward: (?!Module(List|Dict)\()",
        "`fully_shard` refuses every subclass of these, even one that has a `forward`.",
        ("Or shard its children, and the module that holds it.",),
        releases="2.4-2.11",
    ),
    Change(
        "FSDP2 misses the backward pass of a module that returns a dataclass",
        r"setStorage: sizes .{0,200}storage of size 0|its data is not allocated yet",
        "FSDP2 frees a module's parameters after its forward pass, and gathers them again when a gradient reaches an "
        "output. It does not look for outputs inside a dataclass.",
        (
            "Or return tensors, tuples or dicts.",
            "On any release, do not change a sharded module's output in place, or use its weights outside its call.",
        ),
        releases="2.4-2.11",
        assumes="that the program uses FSDP2. Any use of a freed parameter gives this error.",
    ),
    Change(
        "FSDP2 does not cast a module's inputs when they are recomputed",
        r"Recomputed values for the following tensors have different metadata"
        r".{0,400}saved metadata: [^}]{0,150}float16[^}]{0,80}} recomputed metadata: [^}]{0,150}float32",
        "A cast of the forward pass was skipped in the recomputation. FSDP2 skips those of its `param_dtype` if the "
        "checkpoint is outside the sharded module.",
        (
            "Or apply `checkpoint_wrapper` first and `fully_shard` to the result, or cast the inputs yourself.",
            "Without FSDP2, look for a cast that a hook makes, or that is made only once.",
        ),
        releases="2.4-2.12",
    ),
    Change(
        "FSDP2 trains a parameter that was frozen at the first step",
        r"attempting to assign a gradient with dtype '\S*(BFloat16|Half)' to a tensor with \w*dtype 'float'",
        "FSDP2 notes the dtype of the trainable parameters once. If all were frozen then, it later leaves their "
        "gradients in the dtype of the reduction.",
        (
            "Or freeze the parameters after the first forward pass, or keep them in the `param_dtype`.",
            "If none was frozen, look for a change of their dtype after `fully_shard`.",
        ),
        releases="2.8-2.13",
        raised_in="_fsdp_collectives.py",
    ),
    Change(
        "Nested FSDP2 groups that are recomputed twice",
        r"got mixed torch\.Tensor and DTensor",
        "The forward pass ran, but a parameter is sharded again in the recomputation. With two forward passes before "
        "one backward pass, FSDP2 does not gather the inner group of a checkpointed block again.",
        ("Or shard the block in one call, or run the backward pass after each forward pass.",),
        releases="2.4-2.10",
        raised_in="recompute_fn",
    ),
    Change(
        "`torch.func` through FSDP2",
        r"Cannot access storage of TensorWrapper",
        "FSDP2's hooks do not work under transforms such as `torch.func.jvp`.",
        ("Or apply the transform to a model that is not sharded.",),
        releases="2.4-2.12",
        raised_in="fsdp",
    ),
    Change(
        "FSDP2 on one rank under inference mode",
        r"Inference tensors do not track version counter",
        "A group of one rank skips the all-gather, and reads a version counter that inference tensors lack.",
        ("Or use `torch.no_grad()` in place of `torch.inference_mode()`.",),
        releases="2.9-2.14",
        raised_in="_fsdp_param_group.py",
    ),
    Change(
        "FSDP2's `unshard` before the first forward pass",
        r"'FSDPCommContext' object has no attribute '\w+_stream'",
        "torch 2.4 makes FSDP2's streams in the root's first forward pass.",
        ("Or run a forward pass first.",),
        releases="2.4",
    ),
    Change(
        "FSDP2 over uneven shards of a later dimension",
        r"FSDP does not support uneven sharding on dim \d+:",
        "FSDP2 pads only the first dimension. Any other that `shard_placement_fn` names must divide among the ranks.",
        ("Or return `Shard(0)` for such a parameter.",),
        releases="2.6-2.15",
    ),
    Change(
        "FSDP2 reshards a later dimension to fewer ranks",
        r"IndexError: list index out of range",
        "A number for `reshard_after_forward` fails in the backward pass if `shard_placement_fn` names another "
        "dimension than the first.",
        ("Or pass `reshard_after_forward=True`.",),
        releases="2.6-2.15",
        last_frame=r"in (foreach_all_gather_copy_out|_reassemble_all_gather_outputs)",
    ),
    Change(
        "FSDP2 on one rank gathers only one tensor of a subclass",
        r"not enough values to unpack \(expected \d+, got 1\)|tuple index out of range",
        "A group of one rank passes on only the first tensor of `fsdp_pre_all_gather`, so quantised data loses its "
        "scales.",
        ("Or leave out `fully_shard` on one rank.",),
        releases="2.9-2.15",
        last_frame="in fsdp_post_all_gather",
    ),
    Change(
        "FSDP1 without shards writes a parameter back",
        r"Cannot writeback when the parameter shape changes(?! Expects)"
        r"|Expects torch\.Size\(\[\d+\]\) but got torch\.Size\(\[\d+,",
        "With `use_orig_params=True` on one rank or under NO_SHARD, FSDP1 fails to copy back a parameter whose storage "
        "was replaced. accelerate's cast of half-precision weights to float32 replaces it.",
        (
            "Or load the model in float32, or leave out FSDP on one rank.",
            "If the model is sharded over several ranks, look for a weight that is tied or replaced after wrapping.",
        ),
        releases="2.4-2.8",
    ),
    Change(
        "FSDP1 casts a frozen dataclass",
        r"FrozenInstanceError: cannot assign to field",
        "torch 2.4 assigns to the fields of a dataclass among the inputs or outputs.",
        ("Or leave out `frozen=True`.",),
        releases="2.4",
        raised_in="_apply_to_tensors",
    ),
    Change(
        "GradScaler on DTensors",
        r"RecursionError: maximum recursion depth",
        "torch 2.4 cannot unscale gradients that are DTensors, as FSDP2's are.",
        ("Or train in bfloat16, which needs no scaler.",),
        releases="2.4",
        raised_in="_unscale_grads_",
        patches="sharding.optimizers",
    ),
]
