"""What earlier releases of the compiler and flex_attention refuse or fail on, and a later one runs."""

from __future__ import annotations

from . import Change

_BREAK = "Or compile without `fullgraph=True`."


def _untraced(thing: str, errors: str, releases: str, otherwise: str = _BREAK) -> Change:
    """What breaks the graph in only some releases."""
    return Change(f"{thing} in a whole graph", errors, "The compiler cannot trace it.", (otherwise,), releases=releases)


LIMITS = [
    _untraced("`set.symmetric_difference`, which einops calls,", r"\(set\) symmetric_difference", "2.4-2.8"),
    _untraced("`hasattr` of a computed tensor", r"Unsupported: hasattr TensorVariable", "2.4"),
    _untraced(
        "`dataclasses.replace`",
        r"skip function replace in file \S*dataclasses|hasattr UserDefinedClassVariable __dataclass_fields__",
        "2.4-2.6",
        "Or call the class with all its fields.",
    ),
    _untraced("`copy.deepcopy` of a dict or a list", r"copy\.deepcopy[ (](ConstDict|List)Variable", "2.4-2.11"),
    _untraced("`requires_grad_()` of a computed tensor", r"Unsupported:? Tensor\.requires_grad_", "2.4-2.11"),
    _untraced(
        "`torch.amp.is_autocast_available`",
        r"builtin '?torch\._C\._is_autocast_available",
        "2.4-2.11",
        "Or call it outside the compiled function.",
    ),
    _untraced(
        "Comparing `data_ptr()`",
        r"Unsupported: Tensor\.data_ptr|(builtin: (eq|ne) |compare |call_method ).{0,60}DataPtrVariable",
        "2.4-2.12",
    ),
    _untraced("`|` of dicts", r"builtin:? or_ \[[^\]]{0,80}DictVariable", "2.4-2.7", "Or write `{**a, **b}`."),
    _untraced("`ContextVar.get`", r"call_method UserDefinedObjectVariable\(ContextVar\) get\b", "2.4-2.13"),
    _untraced(
        "`X | Y` of types",
        r"sourceless builder.{0,100}types\.UnionType|constant fold exception.{0,60}for \|: 'type'",
        "2.4-2.9",
        "Or give `isinstance` a tuple of types.",
    ),
    _untraced(
        "A slice whose bound is a tensor",
        r"Dynamic slicing (on data-dependent value|with Tensor arguments)",
        "2.4-2.9",
        "Or pass the bound as an integer, or use a mask.",
    ),
    _untraced(
        "`bincount` or `unique_consecutive`",
        r"dynamic shape operator: aten\.(bincount|unique_consecutive)\.",
        "2.4-2.6",
        "Before torch 2.10, also set `torch._dynamo.config.capture_dynamic_output_shape_ops = True`.",
    ),
    _untraced(
        "`create_block_mask` of a local function",
        r"(call_id|id\(\) call) with args \(NestedUserFunctionVariable",
        "2.7-2.9",
        "Or make the mask outside the compiled function.",
    ),
    _untraced(
        "A gradient's `is_contiguous()` in a custom backward pass",
        r"Illegal getattr invocation is_contiguous in strict mode",
        "2.4-2.6",
        "Or call `contiguous()` without asking first.",
    ),
    Change(
        "A compiled checkpoint that returns more than tensors",
        r"HigherOrderOperator body's output must consist of tensors",
        "A checkpointed function may return None and integers from torch 2.7, and objects such as dataclasses from "
        "2.10.",
        ("Or return a tuple of tensors.",),
        releases="2.4-2.8",
    ),
    Change(
        "Compiling a slice whose bound comes from a tensor's values",
        r"Could not guard on data-dependent expression -?u\d+ [<>]"
        r"(.{0,600}\bin slice_forward|.{0,1200}operator\.getitem\]\(args = .{0,100}slice\()",
        "The compiler must know whether the bound is negative, and whether it is within the size.",
        ("Or use a mask in place of the slice, or compile without `fullgraph=True`.",),
        releases="2.4-2.9",
    ),
    Change(
        "Compiling an index that comes from a tensor's values",
        r"Could not guard on data-dependent expression(.{0,600}\bin meta_select|.{0,1200}target=torch\.select)",
        "The compiler must know whether the index is negative, and whether it is within the size.",
        ("Or use `index_select`, which takes the index as a tensor.",),
        releases="2.4-2.8",
    ),
    Change(
        "Compiling `sdpa_kernel` with two keywords",
        r"AssertionError",
        "The compiler takes `set_priority` only if the backends are passed by position.",
        ("Or write `sdpa_kernel([...], set_priority=True)`.",),
        releases="2.6-2.8",
        raised_in="len(kwargs) == 1 and 'backends' in kwargs",
        last_frame=r"sdpa_kernel\(|.backends. in kwargs",
        patches="attention.compiled-kernel-choice",
    ),
    Change(
        "A compiled backward pass that changes its gradient in place",
        r"Found an input to the backward that was mutated during the backward pass",
        "The compiler refuses a custom `backward` that writes into the gradient that it is given.",
        ("Or clone the gradient first.",),
        releases="2.4-2.6",
    ),
    Change(
        "Compiled DDP with checkpoints or flex_attention",
        r"DDPOptimizer backend: Found a higher order op",
        "The compiler splits the graph at DDP's buckets, which it cannot do if the graph holds these.",
        ("Or set `torch._dynamo.config.optimize_ddp = False`. Then no communication overlaps the backward pass.",),
        releases="2.4-2.5",
    ),
    Change(
        "A compiled function returns a view of a tensor that is still being communicated",
        r"guessed its metadata incorrectly.{0,100}expected type: \S+ \S*AsyncCollectiveTensor"
        r"|Expected grad_output types: [^\]]{0,200}AsyncCollectiveTensor|Expected an? AsyncCollectiveTensor tangent",
        "The input is an AsyncCollectiveTensor, as tensor parallelism gives, and so is the view. The compiler expects "
        "a gradient of that class, and gets a plain one.",
        ("Or return a clone of the view.",),
        releases="2.4-2.11",
    ),
    Change(
        "Moving a compiled module whose parameters are tensor subclasses",
        r"Cannot swap t1 because it has weakref|_apply\(\): Couldn't swap",
        "`to` swaps such parameters, as torchao's and DTensors are, and cannot while anything refers to them weakly. "
        "The compiler keeps such references after it has run.",
        ("Or move the module before its first compiled call, and do not offload it.",),
        releases="2.4-2.10",
        assumes="that the module was compiled. Any other reference to a parameter gives this error too.",
    ),
    Change(
        "A compiled function runs while another thread compiles",
        r"using FX to symbolically trace a dynamo-optimized function",
        "The flag that says that FX is tracing is shared by all threads, and compiling sets it.",
        (
            "Or compile every shape before the threads start.",
            "With one thread, a tracer has met a compiled function: give it the original, such as `model._orig_mod`.",
        ),
        releases="2.4-2.12",
        assumes="that the program has several threads, as a server does.",
    ),
    Change(
        "CUDA graphs in another thread",
        r"AssertionError",
        "The state of `mode='reduce-overhead'` and `'max-autotune'` is made only in the thread that first imports it.",
        ("Or call the model from that thread, or use `mode='max-autotune-no-cudagraphs'`.",),
        releases="2.4-2.12",
        last_frame=r"_is_key_in_tls",
    ),
    Change(
        "flex_attention under selective checkpointing",
        r"no rule registered for HOP flex_attention and mode \S*_Cach(ing|ed)TorchDispatchMode",
        "The selective policy cannot see into flex_attention.",
        ("Or checkpoint the whole block, without a `context_fn`.",),
        releases="2.5-2.7",
    ),
    Change(
        "flex_attention under autocast",
        r"ValueError: Expected query, key, and value to have the same dtype",
        "flex_attention ignores autocast, so a query and a key that a norm or a rotation left in float32 do not match.",
        ("Or convert all three to one dtype. Without autocast, every release needs that.",),
        releases="2.5-2.10",
    ),
    Change(
        "A BlockMask whose length is no multiple of its blocks",
        r"IndexError: index \d+ is out of bounds",
        "`create_block_mask` rounds the lengths up to whole blocks, and calls the mask's function for all of those.",
        ("Or pad the tensors that the function reads to a multiple of 128.",),
        releases="2.5",
        raised_in="in create_block_mask",
        last_frame=r"torch/_ops\.py",
    ),
    Change(
        "Compiling a grouped product in float32",
        r"Expected inputs of BF16 type but got mat_a|Expected mat_a to be BFloat16 or supported Float16 matrix",
        "The compiler's rule for `grouped_mm` takes bfloat16 only, and in torch 2.14 some float16. Without the "
        "compiler, torch 2.9 and later take both and float32.",
        ("Or convert both matrices to bfloat16. On any release, they need one dtype.",),
        releases="2.8-2.14",
        patches="operators.grouped-mm-tracing",
    ),
    Change(
        "Compiling torch.mm(out_dtype=)",
        r"meta_mm\(\) (takes 2 positional arguments|got an unexpected keyword argument 'out_dtype)",
        "The keyword came with torch 2.8, but the compiler's rule for `mm` does not take it.",
        ("Or use `torch.bmm` on a batch of one.",),
        releases="2.8-2.9",
    ),
    Change(
        "Compiling a change in place of a strided tensor subclass",
        r"Mutations on non-contiguous inputs are currently not allowed on tensor subclasses",
        "The compiler refuses it, as for a transposed DTensor or a quantised state of an optimiser.",
        ("Or make the tensor contiguous before the compiled function.",),
        releases="2.4-2.5",
    ),
    Change(
        "Inductor's templates in an East Asian or ASCII locale",
        r"codec can't decode byte 0x(e2|80|94)",
        "A template of torch 2.13 has a character outside ASCII, and Inductor reads it in the locale's encoding.",
        ("Or set PYTHONUTF8=1.",),
        releases="2.13",
        last_frame=r"(?s)_inductor/utils\.py.*load_template",
    ),
    Change(
        "Compiling DTensors of changing shapes",
        r"unhashable type: '?(non-nested )?SymInt"
        r"|FakeTensor\(\.\.\., size=\([\d, ]*s\d.{0,1000}unsupported operand type\(s\) for \S+ 'DTensor' and",
        "DTensor's caches hash a tensor's shape, which is symbolic once the compiler has seen it change.",
        ("Or compile with `dynamic=False`. Some operators, such as slices, fail in other words up to torch 2.8.",),
        releases="2.4-2.5",
    ),
    Change(
        "A compiled backward pass gets a gradient that is still being communicated",
        r"incorrectly attempted to compile the backward with incorrect subclass metadata"
        r".{0,1000}Got grad_output types.{0,200}AsyncCollectiveTensor",
        "The compiler assumes that each gradient has the class of its output, and cannot convert an "
        "AsyncCollectiveTensor, as tensor parallelism gives.",
        ("Or compile a larger part, so that the collective is inside it.",),
        releases="2.4-2.5",
    ),
    Change(
        "A mesh's methods under the compiler",
        r"call_method DeviceMeshVariable\(\) get_local_rank",
        "The compiler cannot trace this method of a mesh.",
        ("Or read the value outside the compiled function.",),
        releases="2.4-2.8",
    ),
    Change(
        "Values of tensors in a whole graph",
        r"Unsupported: (Unsupported )?Tensor\.(item|tolist)\b|with capture_scalar_outputs=False",
        "With `fullgraph=True`, the compiler captures `item()` by itself only from torch 2.10.",
        ("Or set `torch._dynamo.config.capture_scalar_outputs = True`.",),
        releases="2.4-2.9",
    ),
    Change(
        "Shapes that depend on values in a whole graph",
        r"Unsupported: dynamic shape operator",
        "With `fullgraph=True`, the compiler captures `nonzero` and masks by itself only from torch 2.10.",
        ("Or set `torch._dynamo.config.capture_dynamic_output_shape_ops = True`.",),
        releases="2.4-2.9",
    ),
    Change(
        "A generator as a context manager under the compiler",
        r"Unsupported: '(skip function|inline in skipfiles)(?!.{0,20}suppress).{0,300}contextlib\.py",
        "The compiler cannot trace `contextlib.contextmanager`.",
        ("Or write a class with `__enter__` and `__exit__`, or compile without `fullgraph=True`.",),
        releases="2.4-2.6",
    ),
    Change(
        "Compiling an assignment of another dtype to `.data`",
        r"method 'set_' of.{0,1000}Could not set tensor of type",
        "The compiler takes `x.data = y` for `set_`, which keeps the dtype. FSDP1's mixed precision assigns so.",
        ("Or compile the model's blocks before FSDP wraps them.",),
        releases="2.4-2.8",
    ),
    Change(
        "The truth value of a compiled module",
        r"TypeError: \w+ does not support len\(\)",
        "The wrapper that `torch.compile` returns has `__len__` but no `__bool__`, so `if model:` asks for a length.",
        ("Or write `if model is not None`, or compile in place with `model.compile()`.",),
        releases="2.10-2.15",
    ),
    Change(
        "The compiler's error is sent to another process",
        r"(BackendCompilerFailed|InductorError)\.__init__\(\) missing \d required positional argument"
        r"|missing 1 required positional argument: 'inner_exception'",
        "Compiling failed in a worker, as under Ray, and the exception cannot be unpickled. That hides the real error.",
        ("Or look for the first error in the worker's own log.",),
        releases="2.4-2.6",
    ),
    Change(
        "TransformerEncoder's fast path in a whole graph",
        r"unsupported operator: aten\._transformer_encoder_layer_fwd",
        "In evaluation without gradients, the layer calls one fused operator, which the compiler cannot trace.",
        ("Or call `torch.backends.mha.set_fastpath_enabled(False)` first.",),
        releases="2.4-2.12",
    ),
    Change(
        "Compiling a module's `parameters()` without inlining",
        r"(free variable|name) 'named_children'",
        "With `inline_inbuilt_nn_modules` off, Dynamo reads a variable that it has not set when it traces "
        "`parameters()`, `buffers()`, `children()` or `modules()`.",
        ("Or leave that setting on, or read what you need of the parameters outside the compiled code.",),
        releases="2.10",
    ),
    Change(
        "Compiling an operator that changes an argument and takes float8_e8m0fnu",
        r"auto_functionalized(_v2)? was not removed",
        "Inductor passes over a custom operator with such an input, as the scales of MXFP8 and MXFP4 are. torch 2.7 "
        "fails in other words.",
        ("Or pass the scales as `uint8`, and view them as `float8_e8m0fnu` inside the operator.",),
        releases="2.8-2.15",
    ),
    Change(
        "`hasattr` of a dict in a whole graph",
        r"\bhasattr ConstDictVariable\b",
        "The compiler cannot trace it.",
        ("Or compile without `fullgraph=True`.",),
        releases="2.4",
    ),
    Change(
        "An object with its own `__getattribute__` in a whole graph",
        r"UserDefinedObjectVariable with custom __getattribute__",
        "The compiler cannot trace it.",
        ("Or read the attribute before the compiled code, or compile without `fullgraph=True`.",),
        releases="2.4-2.6",
    ),
    Change(
        "`int` of a NumPy result in a whole graph",
        r"op returned non-Tensor \w+ call_function <Wrapped method <original item>>",
        "The compiler cannot trace it.",
        ("Or use `math` in place of NumPy.",),
        releases="2.4-2.5",
    ),
    Change(
        "A subclass of Parameter in a whole graph",
        r"All __torch_function__ overrides for call .{0,1000}returned NotImplemented"
        r"|method super: <built-in function _disabled_torch_function_impl>"
        r"|SetVariable\(\) __setitem__ \(UserDefinedObjectVariable\(\w*Param\w*\)",
        "The compiler cannot trace a subclass of `Parameter`, such as those that hold GGUF or 4-bit weights.",
        ("Or compile without `fullgraph=True`.",),
        releases="2.5-2.7",
    ),
    Change(
        "Compiling a view of a tensor subclass, made with a size of -1",
        r"positive set for negative value: -1\b|AssertionError: s\d+ \(could be from \[.{0,40}\._base\.size\(\)",
        "With dynamic shapes, the compiler cannot rebuild the view. torchao's 4-bit optimisers are reported to hit it.",
        ("Or compile with `dynamic=False`.",),
        releases="2.4-2.5",
    ),
    Change(
        "Turning on compiled autograd during a backward pass",
        r"compiled_autograd\._?enable\(\) requires no threads in backwards",
        "Compiled autograd cannot be turned on while a backward pass runs, as when a checkpoint calls compiled code.",
        ("Or set `torch._dynamo.config.compiled_autograd = False`.",),
        releases="2.4-2.7",
    ),
    Change(
        "Exporting a function that uses `vmap`",
        r"Current active mode <\S*ProxyTorchDispatchMode.{0,40}not registered",
        "`torch.export` with `strict=False` cannot trace `vmap`, with which transformers makes its masks.",
        ("Or make the mask without `vmap`.",),
        releases="2.6-2.8",
    ),
]
