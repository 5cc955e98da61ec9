import io
import subprocess
import sys

import pytest

import compatpatch
from compatpatch._cli import main
from compatpatch._explain.question import explain as answers_to


@pytest.fixture
def explain(capsys):
    def run(*what, torch="2.5", code=0):
        status = main(["explain", *what, "--torch", torch])
        assert code in (status, None)
        return " ".join(capsys.readouterr().out.split())

    return run


def test_a_covered_name(explain):
    answer = explain("torch.distributed.fsdp.fully_shard")
    assert "torch 2.6 is the first release that has it" in answer
    assert "torch 2.5 lacks it, and the patch moves.fsdp covers it" in answer and "import compatpatch.auto" in answer
    assert "Here torch 2.6 has it." in explain("torch.distributed.fsdp.fully_shard", torch="2.6")


def test_an_uncovered_name_gets_the_first_release_that_has_it(explain):
    answer = explain("torch.distributed.tensor.experimental._context_parallel.flex_cp_allgather")
    assert "no patch covers it" in answer and "Move to torch 2.10" in answer and "compatpatch.auto" not in answer


def test_a_removed_name_gets_its_successor(explain):
    answer = explain("PlacementStrategy", torch="2.16")
    assert "torch 2.8 removed it" in answer and "calls it torch.distributed.tensor._op_schema.OpSpec" in answer


@pytest.mark.parametrize(
    ("question", "title"),
    [
        ("moves.fsdp", "moves.fsdp"),
        (" `Moves.FSDP` ", "moves.fsdp"),
        ("fully_shard()", "torch.distributed.fsdp.fully_shard"),
        ("dist.all_gather_single", "torch.distributed.all_gather_single"),
        ("dist.barrier", "torch.distributed.barrier"),
        ("dist.all_reduce", "torch.distributed.all_reduce"),
        ("xm.get_ordinal", "torch_xla.core.xla_model.get_ordinal"),
        ("TupleStrategy.childs", "torch.distributed.tensor._op_schema.TupleStrategy.childs"),
        ("distribute_tensor(src_data_rank=None)", "torch.distributed.tensor.distribute_tensor(src_data_rank=)"),
        ("from torch.distributed.fsdp import FSDPModule", "torch.distributed.fsdp.FSDPModule"),
        ("torch.cuda.amp.autocast", "torch.cuda.amp.autocast"),
        (
            "ImportError: cannot import name \u2018OpSpec\u2019 from\n'torch.distributed.tensor._op_schema' (/x/y.py)",
            "torch.distributed.tensor._op_schema.OpSpec",
        ),
        ("ModuleNotFoundError: No module named 'torch.nn.attention.varlen'", "torch.nn.attention.varlen"),
        ("AttributeError: module 'torch' has no attribute 'accelerator'", "torch.accelerator"),
        ("'DeviceMesh' object has no attribute '_unflatten'", "torch.distributed.device_mesh.DeviceMesh._unflatten"),
        (
            "AttributeError: 'FSDPLinear' object has no attribute 'set_gradient_divide_factor'",
            "torch.distributed.fsdp.FSDPModule.set_gradient_divide_factor",
        ),
        (
            "TypeError: DTensor.redistribute() got an unexpected keyword argument 'forward_dtype'",
            "torch.distributed.tensor.DTensor.redistribute(forward_dtype=)",
        ),
        (
            "TypeError: __init__() got an unexpected keyword argument 'param_dtype_override_fn'",
            "torch.distributed.fsdp.MixedPrecisionPolicy(param_dtype_override_fn=)",
        ),
        (
            "TypeError: OpDispatcher.redistribute_local_args() takes 2 positional arguments but 3 were given",
            "torch.distributed.tensor._dispatch.OpDispatcher.redistribute_local_args",
        ),
        ("RuntimeError: Cannot use ReduceOp.AVG with Gloo", "collectives.gloo-reductions"),
        ("TypeError: Layer.forward() got an unexpected keyword argument 'early_stop'", "training.early-stop"),
        ("'DeviceMesh' object has no attribute '_layout'", "torch.distributed.device_mesh.DeviceMesh._layout"),
        ("nn.Linear.set_submodule", "torch.nn.Linear.set_submodule"),
        ("torch.export.export strict", "torch.export.export(strict=)"),
        ("weights_only", "torch.load(weights_only=)"),
        ("_pickle.UnpicklingError: Weights only load failed. This file can", "torch.load(weights_only=)"),
        (
            "'Lion' object has no attribute '_accelerator_graph_capture_health_check'",
            "torch.optim.Optimizer._accelerator_graph_capture_health_check",
        ),
        (
            "AttributeError: torch._dynamo.config.run_gc_after_compile does not exist",
            "torch._dynamo.config.run_gc_after_compile",
        ),
        ("AttributeError: '_OpNamespace' 'aten' object has no attribute '_grouped_mm'", "torch.ops.aten._grouped_mm"),
        ("<module 'torch.optim' from '/x.py'> does not have the attribute 'Adafactor'", "torch.optim.Adafactor"),
        ("KeyError: 'decoupled_weight_decay'", "torch.optim.Adam(decoupled_weight_decay=)"),
        (
            "TypeError: mm() received an invalid combination of arguments - got (Tensor, out_dtype=torch.dtype)",
            "torch.mm(out_dtype=)",
        ),
        (
            'File "t.py", line 3, in f\n  s = CyclicLR(verbose=1)\n'
            "TypeError: __init__() got an unexpected keyword argument 'verbose'",
            "torch.optim.lr_scheduler.CyclicLR(verbose=)",
        ),
        (
            'File "t.py", line 3, in f\n  DataLoader(d, drop_last=True)\n'
            "TypeError: __init__() got an unexpected keyword argument 'drop_last'",
            "torch.utils.data.DataLoader(drop_last=)",
        ),
        ("TypeError: 'mmap' is an invalid keyword argument for Unpickler()", "torch.load(mmap=)"),
        (
            "NameError: name 'PrepareModuleInputOutput' is not defined",
            "torch.distributed.tensor.parallel.PrepareModuleInputOutput",
        ),
    ],
)
def test_what_a_question_is_taken_to_be_about(explain, question, title):
    assert explain(question).split()[0] == title


def test_every_symptom_leads_to_its_patch(explain):
    for status in compatpatch.status():
        assert status.id in explain(status.patch.symptom, code=None), status.patch.symptom


@pytest.mark.parametrize(
    ("error", "title"),
    [
        ("ImportError: flash.so: undefined symbol: _ZN3c105ErrorC2E", "An extension that was compiled for another"),
        ("ValueError: we now require users to upgrade torch to at least v2.6", "A library's own check"),
        ("AttributeError: partially initialized module 'torch' has no attribute 'nn'", "A circular import"),
        ("AttributeError: module 'torch' has no attribute '__version__'", "A torch that is not installed whole"),
        ("AttributeError: 'DeviceMesh' object has no attribute '_thread_id'", "A DeviceMesh or DTensor that another"),
        ("OSError: audio.so: undefined symbol: torch_library_impl", "An extension that was compiled for another"),
        (
            "RuntimeError: torch.compile is not supported on Python 3.14+",
            "torch.compile on Python 3.14 Changed torch 2.10",
        ),
        ("RuntimeError: No backend type associated with device type cpu", "A process group without a backend"),
        ("RuntimeError: Attempted to flatten sharded dimension 1", "A view that flattens an inner sharded"),
        ("RuntimeError: Cannot unflatten unevenly sharded tensor", "A view that cuts across shards"),
        ("RuntimeError: # Failed to convert 'dynamic_axes' to 'dynamic_shapes'.", "torch.onnx.export(dynamo=)"),
        ("ValueError: infer_schema(func): Parameter q has unsupported type torch.Tensor.", "A custom operator's ann"),
        ("ValueError: infer_schema(func): Parameter q has unsupported type tuple[int].", "A custom operator's param"),
        ("No matching distribution found for torch==2.4.0", "A release of torch that has no wheel"),
        ("File 'checkpoint.py', line 1\nAttributeError: 'Metadata' object has no attribute 'a'", "An attribute that"),
        ("AttributeError: Unknown attribute allow_fp16_accumulation", "torch.backends.cuda.matmul.allow_fp16_acc"),
        ("UnpicklingError: Can only build Tensor, or types allowlisted, but got X", "torch.load(weights_only=)"),
        ("aten._foreach_mul_.Scalar: DTensor does not support cross-mesh operation", "An optimiser's group with"),
        ("aten.add.Tensor: DTensor does not support cross-mesh operation", "DTensors on different meshes"),
        ("ImportError: libtorch_npu.so: undefined symbol: _ZN3atb9OperationE", "Ascend's libraries are not"),
        ("OSError: Could not load this library: /x/libtorchcodec_core4.so", "TorchCodec does not load"),
        ("DLL load failed while importing _C: The specified procedure could not be found.", "An extension that was"),
        ("ImportError: dlopen(a.so): symbol not found in flat namespace '__ZN2at4_ops3addE'", "An extension that was"),
        ("ImportError: libcudart.so.13: cannot open shared object file", "A build for another CUDA"),
        ("ImportError: libtorch_cuda.so: undefined symbol: ncclCommResume", "NVIDIA's libraries are not those"),
        ("#error C++20 or later compatible compiler is required to use ATen", "An extension that is compiled as"),
        ("a.cu:3: error: 'optional' is not a member of 'c10'", "An extension's source that was written"),
        ("ImportError: cannot import name 'triton_key' from 'triton.compiler'", "A Triton of another release"),
        ("ImportError: Please install PyTorch 2.6 or later.", "A library's own check"),
        ("The operator 'aten::linalg_qr.out' is not currently implemented for the MPS device.", "The MPS kernel of"),
        ("Could not run 'fsdp::all_gather_copy_in' with arguments from the 'XPU' backend.", "The XPU kernel of fsdp::"),
        ("ValueError: Unknown CUDA arch (12.0+PTX) or GPU not supported", "Compiling an extension for GPUs of capa"),
        ("ImportError: libnvshmem_host.so.3: cannot open shared object file", "libnvshmem_host is not installed"),
        ("RuntimeError: \"add_cuda\" not implemented for 'Float8_e5m2'", "A kernel that lacks a dtype"),
        ("AttributeError: 'function' object has no attribute 'FSDPModule'", "`fully_shard` is a function and a"),
        ("AssertionError: Key must be contiguous in the last dimension", "Strided inputs of compiled flex_attention"),
        ("mine.fused.default does not have a sharding strategy registered", "mine.fused Here"),
        ("RuntimeError: gather(): Expected dtype int64 for index", "Indices of 32 bits"),
        ("AssertionError: metadata is None", "A checkpoint whose metadata cannot be read"),
        ("_pickle.UnpicklingError: invalid load key, '<'.", "A file that is damaged"),
        ("AttributeError: 'Parameter' object has no attribute 'placements'", "A plain tensor where the code"),
    ],
)
def test_causes_that_no_name_shows(explain, error, title):
    assert explain(error).startswith(title)


@pytest.mark.parametrize("stray", ["torch.py", "torch/left-over"])
@pytest.mark.parametrize(
    "program",
    ["import torch; torch.cuda", "import torch.nn", "from torch import Tensor", "from torch import accelerator"],
)
def test_a_stray_file_or_folder_named_torch(explain, tmp_path, stray, program):
    (tmp_path / stray).parent.mkdir(exist_ok=True)
    (tmp_path / stray).touch()
    error = subprocess.run([sys.executable, "-S", "-c", program], cwd=tmp_path, capture_output=True, text=True).stderr
    answer = explain(error)
    assert answer.startswith("A torch that is not installed whole") and "Native" not in answer


@pytest.mark.parametrize(
    "error",
    [
        "AttributeError: module 'torch' has no attribute 'Cuda'",
        "AttributeError: module 'torch' has no attribute 'float8_e4m3fn'",
        "AttributeError: partially initialized module 'torch' has no attribute 'nn'",
        "ImportError: cannot import name 'Tensor' from 'torch.types'",
        "ImportError: cannot import name 'accelerator' from 'torch' (/env/torch/__init__.py)",
        "ImportError: cannot import name 'Tensor' from 'mine' (/mine/torch.py)",
        "ModuleNotFoundError: No module named 'torch.nn.attention.varlen'",
    ],
)
def test_what_does_not_show_a_stray_torch(explain, error):
    assert "not installed whole" not in explain(error, code=None)


@pytest.mark.parametrize(
    ("error", "package"),
    [
        ("AttributeError: module 'torch' has no attribute 'npu'", "torch_npu"),
        ("AttributeError: 'Tensor' object has no attribute 'is_npu'", "torch_npu"),
        ("torch.npu", "torch_npu"),
        (
            "RuntimeError: Expected one of cpu, cuda, privateuseone device type at start of device string: mlu",
            "torch_mlu",
        ),
        ("ModuleNotFoundError: No module named 'torch.hpu'", "habana_frameworks.torch"),
    ],
)
def test_a_device_whose_package_is_not_loaded(explain, error, package):
    answer = explain(error)
    assert f"`import {package}`" in answer and "spelling" not in answer


@pytest.mark.parametrize(
    ("file", "code", "error", "title"),
    [
        (
            "data.py",
            "super().__init__(data_source)",
            "TypeError: object.__init__() takes exactly one argument (the instance to initialize)",
            "torch.utils.data.Sampler(data_source=)",
        ),
        (
            "torch/distributed/checkpoint/utils.py",
            "dist.gather_object(obj)",
            "TypeError: cannot pickle code objects",
            "An error of a distributed checkpoint that Python 3.13 hides",
        ),
        (
            "engine.py",
            "module._parameters.busy = False",
            "AttributeError: 'dict' object has no attribute 'busy'",
            "A module's parameters are in a plain dict",
        ),
        (
            "torch/distributed/distributed_c10d.py",
            "if device_id.index is None:",
            "AttributeError: 'int' object has no attribute 'index'",
            "torch.distributed.init_process_group(device_id=)",
        ),
        (
            "trainer.py",
            "policy = CPUOffloadPolicy(pin_memory=pinned)",
            "TypeError: 'NoneType' object is not callable",
            "torch.distributed.fsdp.CPUOffloadPolicy Assuming that the code sets the name to None",
        ),
        (
            "torch/hub.py",
            "_check_repo_is_trusted(owner, name)",
            "EOFError: EOF when reading a line",
            "torch.hub.load(trust_repo=)",
        ),
        (
            "torch/onnx/__init__.py",
            "from ._internal.exporter import Options",
            "ImportError: cannot import name 'Options' from 'torch.onnx._internal.exporter'",
            "A torch whose own files do not fit",
        ),
        (
            "torch/distributed/checkpoint/filesystem.py",
            "_write_item(transforms, stream, data, item, key)",
            "TypeError: write() takes 4 positional arguments but 5 were given",
            "torch.distributed.checkpoint.filesystem._write_item Assuming that `write` overrides or replaces",
        ),
        (
            "torch/distributed/_composable/contract.py",
            "model.set_submodule(name, module, strict=True)",
            "TypeError: Model.set_submodule() got an unexpected keyword argument 'strict'",
            "torch.nn.modules.module.Module.set_submodule(strict=) Assuming that `Model.set_submodule` overrides",
        ),
    ],
)
def test_causes_that_only_a_frame_shows(explain, file, code, error, title):
    assert explain(f'  File "/x/site-packages/{file}", line 9, in f\n    {code}\n{error}').startswith(title)
    assert explain(f'  File "train.py", line 9, in f\n    g()\n{error}', code=1).startswith("Not known")


@pytest.mark.parametrize("torch", ["2.5", "2.8"])
def test_the_move_of_a_class_is_not_blamed_for_a_member_that_is_not_set(explain, torch):
    answer = explain("AttributeError: 'FSDPParam' object has no attribute 'sharded_param'", torch=torch, code=1)
    assert "in every recorded release that has its class" in answer and "removed" not in answer


def test_an_error_that_a_patch_words_as_torch_does_is_ours_only_by_its_traceback(explain):
    error = "RuntimeError: shape '[512]' is invalid for input of size 0"
    frame = '  File "/x/{}", line 9, in f\n    g()\n'
    assert "compatpatch's own" in explain(frame.format("compatpatch/patches/sharding/_rules/shapes.py") + error)
    assert "compatpatch's own" not in explain(frame.format("train.py") + error, code=1)
    assert "Assuming that the traceback ends in compatpatch" in explain(error, code=1)


def test_an_operators_translation_for_onnx_is_not_what_a_program_called(explain):
    error = "TypeError: scaled_dot_product_attention() got an unexpected keyword argument 'enable_gqa'"
    assert "onnx" not in explain(error, torch="2.4")


@pytest.mark.parametrize("head", ["line 9, in f", "line 9,\n     in f"])
def test_a_traceback_that_a_report_has_reflowed(explain, head):
    log = f'File "a.py", {head}\n   g()\n AttributeError: module "torch" has no attribute "accelerator"'
    assert explain(log).startswith("torch.accelerator")
    log = f"File '_fsdp_param.py', {head.replace('in f', 'in to_accumulated_grad_if_needed')}\n  g()\n"
    assert explain(f"{log}AttributeError: 'FSDPParam' object has no attribute '_unsharded_param'").startswith("FSDP2")


def test_an_argument_that_every_release_needs_is_no_patchs_matter(explain):
    answer = explain("TypeError: CosineAnnealingLR.__init__() missing 1 required positional argument: 'T_max'")
    assert "Each of them needs the same arguments" in answer and "compatpatch" not in answer


def test_a_library_that_predates_what_this_release_has(explain):
    for error in (
        "TypeError: StatefulDataLoader.__init__() got an unexpected keyword argument 'in_order'",
        "AttributeError: '_MultiProcessingDataLoaderIter' object has no attribute '_in_order'",
    ):
        assert "come from torch 2.6, a library overrides or replaces" in explain(error, torch="2.6")


def test_a_warning_is_no_reason_to_move(explain):
    answer = explain("UserWarning: No device id is provided via `init_process_group` or `barrier `.", torch="2.7")
    assert answer.startswith("A warning of torch's Given by torch 2.7") and "try torch" not in answer


def test_a_word_that_is_no_parameter_and_a_name_that_only_raises(explain):
    assert "Assuming that `fuse` is an argument. No recorded release has" in explain("torch.optim.Adam(fuse)")
    assert "keeps the name only to raise" in explain("torch.symeig")


def test_an_exceptions_repr_is_no_name(explain):
    assert explain("JSONDecodeError('Extra data', s, end)", code=1).startswith("Not known")


def test_the_frames_of_a_fault_in_the_compiler_or_in_a_condensed_report(explain):
    frame = '  File "/x/{}", line 9, in f\n    {}\n'
    log = frame.format("torch/_inductor/cudagraph_trees.py", "assert torch._C._is_key_in_tls(name)")
    log += "AssertionError\n\nfrom user code:\n" + frame.format("train.py", "model(x)")
    for each in (log, "AssertionError at `assert torch._C._is_key_in_tls(name)`"):
        assert explain(each).startswith("CUDA graphs in another thread")
    log = "torch/nn/modules/module.py:2160 _save_to_state_dict\n    x = param.detach()\n"
    assert "A view of a DTensor" in explain(
        f"{log}RuntimeError: Cannot set version_counter for inference tensor", torch="2.10"
    )


def test_a_fault_of_some_releases_is_a_guess_only_on_another_that_was_chosen(explain):
    error = "AttributeError: 'FSDPCommContext' object has no attribute 'all_gather_stream'"
    assert "Assuming that the error comes from another release" in explain(error, torch="2.9", code=1)
    answer, *_ = answers_to(error, {"torch": "2.16"}, is_installed=False, is_default=True)
    assert answer.is_known and answer.facts[1] == ("Assuming", "that the error comes from torch 2.4.")


@pytest.mark.parametrize(
    ("error", "words"),
    [
        ("RuntimeError: operator torchvision::nms does not exist", "torch 2.5 goes with torchvision 0.20."),
        ("xFormers was built for:\n PyTorch 2.7.1+cu126 with CUDA 1208 (you have 2.5.1)", "Built for torch 2.7."),
        ("ImportError: we found builds for torch v2.10, v2.4; which are not ABI compatible", "for torch 2.4, 2.10."),
        (
            "due to incompatible torch version 2.5.1 for torchao version 0.15.0",
            "torch 2.8 goes with torchao 0.14.0. None",
        ),
        ("ERROR: torch 2.11.0 requires triton==3.6.0, but you have triton 3.5.1", "3.6 with 2.10 and 2.11"),
        ("undefined symbol: _ZN5torch3jit5parseERKNSt7__cxx1112basic_stringE", "default wheels of torch 2.7 to 2.16"),
        ("ImportError: FSDP2 requires PyTorch >= 2.6.0", "Asks for torch 2.6 or later. Here torch 2.5 is too old."),
        ("ImportError: Please install PyTorch 2.10 or later.", "Asks for torch 2.10 or later."),
        ("ValueError: we now require users to upgrade torch to at least v2.4", "torch 2.5 would do"),
        ("ValueError: Due to a serious vulnerability issue in `torch.load`, upgrade", "the model's safetensors"),
    ],
)
def test_the_releases_of_packages_that_do_not_fit(explain, error, words):
    assert words in explain(error)


def test_a_range_of_releases_is_not_taken_for_a_minimum(explain):
    assert "would do" not in explain("ImportError: This package requires torch>=2.1,<2.5")


def test_a_crash_without_a_message_is_blamed_on_no_patch(explain):
    assert explain("Segmentation fault: 11", code=1).startswith("Not known")


def test_a_changed_default(explain):
    assert "torch 2.8 changed the default of `strict` from True to False" in explain("torch.export.export(strict)")
    assert "torch 2.5 has the old behaviour" in explain("torch.load")
    assert "torch 2.6 has the new behaviour" in explain("torch.load", torch="2.6")


def test_the_schedulers_strict_pairing_is_told_from_any_other_zip(explain):
    log = '  File "/x/{}", line 9, in step\n    zip(a, b)\nValueError: zip() argument 2 is shorter than argument 1'
    assert "From torch 2.10 the schedulers" in explain(log.format("torch/optim/lr_scheduler.py"))
    assert "Not known" in explain(log.format("data.py"), code=1)
    assert "Assuming that the error's traceback shows lr_scheduler.py" in explain(log.splitlines()[-1], code=1)


def test_an_operator_without_torch(explain):
    answer = explain("NotImplementedError: Operator aten.sort.stable does not have a sharding strategy registered.")
    assert "sharding.dimensions gives it a rule in torch 2.4 to 2.8; torch has a rule in torch 2.9 to 2.16" in answer
    assert "aten.topk.default: corrected" in explain("aten.topk")


def test_an_error_from_another_release_than_the_one_asked_for(explain):
    assert "comes from torch 2.4 to 2.5 " in explain("module 'torch' has no attribute 'accelerator'", torch="2.9")
    assert "On torch 2.5: Add `import compatpatch.auto`" in explain("No module named 'torch.accelerator'", torch="2.9")
    assert "on another Python" in explain("No module named torch.distributed")
    assert "do Write `import torch._inductor.config`" in explain("module 'torch._inductor' has no attribute 'config'")
    assert "older than 2.4" in explain("AttributeError: module 'torch' has no attribute 'compiler'")


def test_a_name_that_no_release_has_is_not_taken_for_its_package(explain):
    for module in ("torch.nn", "torch._dynamo.utils"):
        answer = explain(f"ImportError: cannot import name 'no_such' from '{module}'")
        assert answer.startswith(f"{module}.no_such Native in no recorded release") and "has it" not in answer
    assert "is not recorded" in explain("No module named 'torch._inductor.codegen.nothing'", code=1)


def test_a_name_that_a_backport_lacks_is_asked_of_the_module_that_it_stands_for(explain):
    answer = explain("cannot import name '_ModificationType' from 'compatpatch.patches.attention._flex'", torch="2.4")
    assert answer.startswith("torch.nn.attention.flex_attention._ModificationType") and "Move to torch 2.5" in answer


def test_a_file_that_another_release_saved(explain):
    answer = explain("AttributeError: '_StorageInfo' object has no attribute 'transform_descriptors'", torch="2.8")
    assert "a file that was loaded, comes from torch 2.4 to 2.6" in answer


def test_our_own_errors(explain):
    with pytest.raises(compatpatch.UsageError) as raised:
        compatpatch.Patch(id="a.b", summary="", symptom="", target="a", apply=None, check=None)
    assert "compatpatch's own, from compatpatch/_engine/patch.py:" in explain(f"UsageError: {raised.value}")
    crash = 'File "/x/compatpatch/patches/mesh/rank_order.py", line 9, in f\n  g()\nIndexError: out of range'
    assert "raised inside compatpatch" in explain(crash) and "COMPATPATCH_DISABLE=mesh.rank-order" in explain(crash)


def test_the_code_and_warnings_in_a_log_are_not_its_error(explain):
    log = (
        "a.py:1: FutureWarning: You are using `torch.load` with `weights_only=False`\n"
        '  File "a.py", line 1, in <module>\n    from torch.distributed.fsdp import fully_shard\n'
        "ImportError: libcudnn.so.9: cannot open shared object file"
    )
    assert "Not known" in explain(log, code=1)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_traceback_on_standard_input(explain, monkeypatch, encoding):
    lines = [
        "Traceback (most recent call last):",
        '  File "train.py", line 3, in <module>',
        "    from torch.distributed.fsdp import CPUOffload, fully_shard",
        "\x1b[31mImportError\x1b[0m: cannot import name 'fully_shard' from 'torch.distributed.fsdp'",
    ]
    log = "".join(f"[rank{rank}]: {line}\r\n" for rank in (0, 1) for line in lines)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(log.encode(encoding))))
    assert explain() == explain("cannot import name 'fully_shard' from 'torch.distributed.fsdp'")


def test_a_compilers_error_before_pages_of_warnings(explain):
    log = "a.cu:3:7: error: 'optional' is not a member of 'c10'\n" + "b.h:1:1: note: declared here\n" * 10_000
    assert explain(f"{log}RuntimeError: Error compiling objects").startswith("An extension's source that was written")


def test_a_dump_of_bytes_in_a_log(explain):
    assert explain(f"ValueError: {'ab' * 90_000}\nImportError: No module named 'torch.accelerator'").startswith(
        "torch.acc"
    )


def test_a_patch_that_a_setting_turns_off(sandbox):
    result = sandbox.cli("explain", "fully_shard", "--torch", "2.5", COMPATPATCH_DISABLE="moves.fsdp")
    assert "Turn moves.fsdp on" in result.stdout and "COMPATPATCH_DISABLE" in result.stdout


def test_an_unrelated_error_is_not_explained(explain):
    assert "No patch" in explain("ImportError: cannot import name 'fully_shard' from 'other.package'", code=1)
    assert "No patch" in explain("AttributeError: 'NoneType' object has no attribute 'children' [/bold]", code=1)
    assert "No patch" in explain("'Config' object has no attribute 'x'", code=1)


@pytest.mark.parametrize(
    "error",
    [
        "TypeError: forward() takes 2 positional arguments but 3 were given",
        "TypeError: load() missing 1 required positional argument: 'Loader'",
        "TypeError: __init__() got an unexpected keyword argument 'device'",
        "RuntimeError: element 0 does not require grad with torch 2.5",
        "AttributeError: module 'torch.compiler' has no attribute 'two words'",
        "AssertionError",
        "RuntimeError('out of memory')",
    ],
)
def test_an_error_of_other_code_is_not_put_on_torch(explain, error):
    assert explain(error, code=1).startswith("Not known. No patch")


def test_a_symptom_with_many_causes_needs_its_traceback(explain):
    assert "checkpoint.empty-groups Assuming" in explain("KeyError: 'betas'", code=1)
    log = "  File \"/x/{}\", line 9, in step\n    f()\nKeyError: 'betas'\n"
    launcher = '  File "/x/torch/distributed/run.py", line 9, in main\n    run(args)\nChildFailedError:'
    assert explain(log.format("torch/optim/adam.py") + launcher).startswith("checkpoint.empty-groups Patch")
    assert explain(log.format("train.py") + launcher, code=1).startswith("Not known")


def test_a_failed_call_is_not_blamed_on_the_operators_rule(explain):
    assert "aten.mm Assuming" in explain("RuntimeError: Sharding propagation failed for aten.mm.default", code=1)


def test_torchs_own_message_is_dated(explain):
    answer = explain("ValueError: loss_parallel() should be enabled only when the input tensor is sharded", code=1)
    assert "by torch 2.4 to 2.12, in torch.distributed.tensor.parallel.loss" in answer and "try torch 2.13" in answer
    shared = "KeyError: Invalid mesh_dim_names ('tp',) specified. Valid mesh_dim_names are ['dp']."
    assert "compatpatch's own" not in explain(shared, code=None)


@pytest.mark.parametrize(
    ("torch", "error", "words"),
    [
        ("2.8", "Only bf16 high precision output types are supported for grouped gemm", "libtorch_c"),
        ("2.13", "loss_parallel() should be enabled only when the input tensor is", "2.13 is not on record with this"),
        ("2.13", "Expected param's DTensor mesh to be the same mesh passed to fully_shard", "try torch 2.11"),
    ],
)
def test_the_messages_of_kernels_and_of_the_compiler_are_dated(explain, torch, error, words):
    assert words in explain(f"RuntimeError: {error}", torch=torch, code=1)


@pytest.mark.parametrize(
    "log",
    [
        '  File "/x/{file}", line 9, in f\n    {code}\n           ^^^^\nAssertionError',
        'File "/x/{file}", line 9, in f\n{code}\nAssertionError',
        '[rank0]: File "a.py", line 1, in g [rank0]: f() [rank0]: File "/x/{file}", line 9, in f [rank0]: {code} '
        "[rank0]: AssertionError",
        "File /x/{file}:9, in f()\n      8 else:\n----> 9     {code}\n\nAssertionError: ",
    ],
    ids=["python", "unindented", "one line", "ipython"],
)
def test_the_line_that_raised_is_dated(explain, log):
    log = log.format(file="torch/distributed/device_mesh.py", code="device_mesh._dim_group_infos[mesh_dim_indices[0]]")
    assert "in torch 2.5 to 2.7. torch 2.8 rewrote it" in explain(log, code=1)
    assert "rewrote" not in explain(log.replace("/torch/", "/mine/"), code=1)


def frame(file, code):
    return f'  File "/x/{file}", line 9, in f\n    {code}\n'


@pytest.mark.parametrize(
    ("code", "title"),
    [
        ('raise RuntimeError("Cannot create a submesh from a submesh.")', "A slice of a slice"),
        (
            'raise RuntimeError(\n        "Cannot create a submesh "\n        f"from a submesh {self}"\n    )',
            "A slice of",
        ),
        ('assert self.reduce_op == "sum", "only support replicate to PartialSUM for now!"\n      ^^^^', "Adding to a"),
        ("from torch.distributed.fsdp import CPUOffload, fully_shard as shard", "torch.distributed.fsdp.fully_shard"),
        ("import torch.accelerator", "torch.accelerator Assuming"),
    ],
)
def test_a_traceback_that_is_cut_off_before_its_error(explain, code, title):
    log = frame("train.py", "main()") + frame("model.py", code)
    assert explain(log).startswith(title) and explain(f"{log}Any idea why?").startswith(title)
    for ending in ("ZeroDivisionError: x", "KeyboardInterrupt", frame("other.py", "g()")):
        assert explain(log + ending, code=1).startswith("Not known. No patch")


def test_a_cut_off_import_is_not_blamed_where_it_works(explain):
    assert explain(frame("a.py", "from torch.distributed.fsdp import fully_shard"), torch="2.6", code=1)
    assert "No patch" in explain(frame("a.py", "from torch.nn import Linear"), code=1)


def test_a_place_is_not_named_for_releases_that_lack_it(explain):
    answer = explain("RuntimeError: Optional kwarg `mesh_dim` needs to be specified when device_mesh.ndim > 1.", code=1)
    assert "Raised by torch 2.4 to 2.16. What" in answer


def test_a_distant_release_is_not_advised(explain):
    error = "ValueError: the split group cannot have duplicate ranks"
    assert "try torch 2.4" in explain(error, torch="2.6", code=1)
    distant = explain(error, torch="2.13", code=1)
    assert "torch 2.4 lacks the check" in distant and "try torch" not in distant


def test_a_mesh_that_splits_its_group(explain):
    error = "RuntimeError: No backend for the parent process group or its backend does not support splitting"
    split = frame("torch/distributed/distributed_c10d.py", "raise RuntimeError(").replace("in f", "in split_group")
    log = frame("torch/distributed/device_mesh.py", "dim_group = split_group(") + split
    answer = explain(log + error, torch="2.13")
    assert "happens on torch 2.6 to 2.15" in answer and "leave `device_id` out" in answer
    assert explain(f"device_mesh._flatten() -> split_group() -> {error}", torch="2.13") == answer
    assert "Assuming that the error's traceback shows" in explain(error, torch="2.13", code=1)
    assert "from another release" in explain(log + error, torch="2.16", code=1)
    assert "A mesh" not in explain(frame("train.py", "dist.split_group()") + split + error, torch="2.13", code=1)
    no_cuda = "RuntimeError: No backend type associated with device type cuda"
    assert explain(log + no_cuda, torch="2.6").startswith("A mesh splits a group as if it were CUDA's")


@pytest.mark.parametrize(
    ("torch", "error", "words"),
    [
        ("2.4", "MaskBuffer has already been materialized", "Patched by sharding.embedding-masks."),
        ("2.11", "Currently, this only allows slicing out a contiguous flattened dim.", "Move to torch 2.13"),
        ("2.9", "monitored_barrier is only implemented for GLOO backend.", "torch 2.4 to 2.13, and no patch"),
        ("2.9", "FSDP parameters should be materialized on CPU when enabling", "happens on torch 2.6 to 2.16"),
        ("2.6", "Load balancing requires `is_causal=True`.", "enable_load_balance = False"),
        ("2.12", "Missing optimizer state for parameter 'w' in checkpoint.", "by checkpoint.unused-parameters."),
    ],
)
def test_refusals_of_the_distributed_code(explain, torch, error, words):
    assert words in explain(f"RuntimeError: {error}", torch=torch)


def test_a_message_that_this_release_lacks_shows_that_it_comes_from_another(explain):
    answer = explain("RuntimeError: Cannot create a submesh from a submesh.", torch="2.16")
    assert "torch 2.16 lacks this message" in answer and "happens on torch 2.5 to 2.8" in answer


def test_a_name_that_a_library_leaves_undefined(explain):
    error, library = "NameError: name '{}' is not defined", frame("site-packages/trainer/plans.py", "g()")
    assert "torch 2.4 lacks it" in explain(library + error.format("Replicate"), torch="2.4")
    assert "torch 2.7 has it" in explain(library + error.format("Replicate"), torch="2.7", code=1)
    assert "torch 2.8 is the first release" in explain(library + error.format("OpSpec"))
    assert "No patch" in explain(frame("train.py", "g()") + error.format("OpSpec"), code=1)


@pytest.mark.parametrize(("file", "is_known"), [("site-packages/trainer/plans.py", True), ("train.py", False)])
def test_an_undefined_name_tells_the_release_if_nothing_else_does(file, is_known):
    log = frame(file, "g()") + "NameError: name 'Replicate' is not defined"
    (answer,) = answers_to(log, {"torch": "2.16"}, is_installed=False, is_default=True)
    assert answer.is_known == is_known and "comes from torch 2.4 or" in answer.facts[-2][1]


def test_a_symbol_tells_which_torch_an_extension_is_for(explain):
    error = "ImportError: flash.so: undefined symbol: _ZN3c104cuda9SetDeviceEa"
    assert "Built for one of torch 2.4 to 2.7," in explain(error, torch="2.8")


def test_a_compiled_function_whose_parameters_changed(explain):
    error = (
        "TypeError: {}(): incompatible function arguments. The following argument types are supported:\n"
        "    1. (self: torch._C._dynamo.guards.GuardManager, arg0: object) -> None"
    )
    assert "torch 2.11 added `arg2`" in explain(error.format("add_id_match_guard"), torch="2.11", code=1)
    assert explain(error.format("get_source"), torch="2.11", code=1).startswith("Not known. No patch")


def test_a_rare_name_is_looked_for_in_all_of_torch(explain):
    member = explain("AttributeError: 'Planner' object has no attribute '_enable_plan_caching'", code=1)
    assert "DefaultSavePlanner._enable_plan_caching Assuming" in member and "Move to torch 2.7" in member
    private = explain("AttributeError: 'GraphLowering' object has no attribute 'get_dep_size_hint'", code=1)
    assert "in a private class of torch._inductor.graph" in private
    keyword = "TypeError: wrapper() got an unexpected keyword argument '{}'"
    assert "in torch 2.13 to 2.16" in explain(keyword.format("allow_nested_graph_breaks"), code=1)
    assert explain(keyword.format("state_dict"), code=1).startswith("Not known. No patch")


def test_a_fault_is_blamed_only_on_the_releases_that_have_it(explain):
    log = (
        '  File "/x/torch/distributed/fsdp/_fully_shard/_fsdp_param.py", line 9, in to_accumulated_grad_if_needed\n'
        "AttributeError: 'FSDPParam' object has no attribute '_unsharded_param'"
    )
    assert "happens on torch 2.4 to 2.14, and no patch prevents it. What to do Move to torch 2.15" in explain(log)
    assert "from another release than torch 2.15" in explain(log, torch="2.15", code=1)


def test_a_lifted_limit_and_an_added_check(explain):
    limit = explain("RuntimeError: Cannot create a submesh from a submesh.")
    assert "happens on torch 2.5 to 2.8. Patched by mesh.reshape." in limit and "Or move to torch 2.9." in limit
    gap = "NotImplementedError: FSDP only supports 1D TP, not (Shard(dim=0), Shard(dim=1))"
    assert "Patched by fsdp.keywords" in explain(gap) and "no patch prevents it here" in explain(gap, torch="2.4")
    check = explain("ValueError: betas must be either both floats or both Tensors", torch="2.6")
    assert "happens on torch 2.6 to 2.16" in check and "Move to" not in check


def test_a_librarys_patch_is_blamed_only_for_that_library(explain):
    log = '  File "/x/{}/model.py", line 9, in f\n    g()\nRuntimeError: gather(): Expected dtype int64 for index'
    patched = explain(log.format("torchtitan"), torch="2.7")
    assert patched.startswith("libraries.torchtitan-positions") and "no patch" not in patched
    assert explain(log.format("torch"), torch="2.7").startswith("Indices of 32 bits")


def test_a_patch_that_is_not_needed_is_not_blamed(explain):
    error = "AttributeError: 'Metadata' object has no attribute 'mcore_data'"
    assert explain(error, torch="2.9").startswith("checkpoint.metadata-attributes")
    assert explain(error, torch="2.5", code=1).startswith("Not known")


def test_what_no_release_has(explain):
    member = explain("AttributeError: 'DistributedDataParallel' object has no attribute 'generate'", code=1)
    assert "DistributedDataParallel.generate" in member and "in no recorded release" in member
    keyword = explain("torch.onnx.export(example_outputs=1)", torch="2.9")
    assert "in no recorded release of torch. In torch 2.5 to 2.6, it goes to `**kwargs`" in keyword


@pytest.mark.parametrize(
    "earlier",
    [
        "Skipping the extensions. Please upgrade to torch >= 2.11.0",
        "ImportError: No module named 'torch.accelerator'\nDuring handling of the above exception, another exception "
        "occurred:",
    ],
)
def test_what_comes_before_the_last_error_is_only_a_lead(explain, earlier):
    log = f'{earlier}\nTraceback (most recent call last):\n  File "a.py", line 1, in f\n    1 / 0\nZeroDivisionError: x'
    assert "from earlier in the log" in explain(log, code=1)
    assert "from earlier in the log" in explain(f"{earlier}\nZeroDivisionError: x", code=1)


@pytest.mark.parametrize(
    "frame",
    [
        '2030-01-01T10:00:01Z   File "/x/{}", line 9, in step\n2030-01-01T10:00:02Z     f()\n2030-01-01T10:00:03Z ',
        'node-1: [rank3]:   File "/x/{}", line 9, in step\nnode-1: [rank3]:     f()\nnode-1: [rank3]: ',
        r"Traceback (most recent call last):\n  File \"/x/{}\", line 9, in step\n    f()\n",
        "File &quot;/x/{}&quot;, line 9, in step\n",
        "/x/{}:9: in step\n    f()\nE   ",
        "File /x/{}:9, in LRScheduler.step(self)\n----> 9 f()\n\n",
        "\u2502 /x/{}:9 in step \u2502\n\u2502 9 f() \u2502\n",
    ],
    ids=["time", "host", "json", "html", "pytest", "ipython", "rich"],
)
def test_the_ways_to_print_a_traceback(explain, frame):
    log = frame + "ValueError: zip() argument 2 is shorter than argument 1"
    assert "From torch 2.10 the schedulers" in explain(log.format("torch/optim/lr_scheduler.py"))
    assert "Not known" in explain(log.format("data.py"), code=1)


@pytest.mark.parametrize(
    ("question", "message"),
    [
        ("moves.fsdq", "Did you mean 'moves.fsdp'?"),
        ("torch.distributed.fsdp.fuly_shard", "Did you mean 'torch.distributed.fsdp.fully_shard'?"),
        (" ", "Nothing to explain."),
    ],
)
def test_bad_input_gets_one_line(capsys, question, message):
    with pytest.raises(SystemExit, match="2"):
        main(["explain", question])
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
