"""The classes and helpers on which custom planners, readers and writers are built."""

from __future__ import annotations

import io
import queue
from typing import Any

from compatpatch import Edits, Patch

from ..moves import Adapted, Module, Moved, Parameter, Renamed, Restored, Table
from . import BACKPORTS, DCP, module
from ._enums import SerializationFormat
from ._rows import FsspecParameter, LaterField, OpenParameter, lazily

FILES, FSSPEC, STATE = f"{DCP}.filesystem", f"{DCP}._fsspec_filesystem", f"{DCP}.state_dict"
WRITER, READER = f"{FILES}:_FileSystemWriter", f"{FILES}:FileSystemReader"
MEMBERS = f"{BACKPORTS}.members"
_FIELDS, _EXTENSIONS, _WRITING = "checkpoint.fields", "checkpoint.extensions", "checkpoint.write-helpers"
_FSSPEC_NAMES = "checkpoint.fsspec-names"
_MODIFIERS = "_fqn_modifiers"


def check_fields() -> None:
    import dataclasses

    planner, helpers = module("planner"), module("planner_helpers")
    cached, unchanged = planner.SavePlan([]), dataclasses.replace(planner.SavePlan([], usable=False), storage_data=1)
    assert helpers._merge_delta_local_plans([cached], [unchanged])[0] is cached


def write_item_by_position(init: Any) -> None:
    import torch

    planner = module("planner")
    item = module("planner_helpers")._create_write_item_for_tensor("w", torch.ones(1))
    for data in ((item.tensor_data,), (None, item.tensor_data)):
        assert planner.WriteItem(item.index, item.type, *data) == item


def write_item_both_ways(write_item: Any) -> None:
    files, item = module("filesystem"), module("planner_helpers")._create_write_item_for_bytesio("k", None)
    stream = io.BytesIO()
    write_item(stream, io.BytesIO(b"old"), item, "k")
    transforms, torch_save = files._StorageWriterTransforms(), files.SerializationFormat.TORCH_SAVE
    write_item(transforms, stream, io.BytesIO(b"new"), item, "k", torch_save)
    assert stream.getvalue() == b"oldnew"


def write_no_files_both_ways(write_files: Any) -> None:
    first: tuple[object, ...] = open, queue.Queue(), queue.Queue(), module().DefaultSavePlanner()
    write_files(*first, 0, False, 1)
    write_files(*first, module("filesystem")._StorageWriterTransforms(), 0, False, 1, safe_tensors=False)


def check_write_helpers() -> None:
    writer = module().FileSystemWriter(
        "unused", serialization_format=module("filesystem").SerializationFormat.TORCH_SAVE
    )
    writer.set_up_storage_writer(True, rank=0, use_collectives=True)
    assert writer.metadata_path == writer._get_metadata_path() and writer.metadata_path.name == ".metadata"


def provide_extensions(edits: Edits) -> None:
    from ._backports import transforms

    edits.alias_module(f"{DCP}._extension", f"{BACKPORTS}.extension")
    module("_extension")  # later releases have it as an attribute of the package
    transforms.install(edits)


def check_extensions() -> None:
    import torch

    from ._checks import inverting_extension, scratch_folder

    dcp, inverting, registry = module(), inverting_extension(), module("_extension").ExtensionRegistry()
    registry.register(inverting)
    loaded = torch.zeros(2)
    with scratch_folder() as folder:
        dcp.save({"w": torch.ones(2)}, storage_writer=dcp.FileSystemWriter(folder, _extensions=[inverting()]))
        assert not (folder / "__0_0.distcp").read_bytes().startswith(b"PK")
        dcp.load({"w": loaded}, storage_reader=dcp.FileSystemReader(folder, _extension_registry=registry))
    assert loaded.tolist() == [1, 1]


def check_fsspec() -> None:
    import torch

    from ._checks import scratch_folder

    dcp, fsspec_filesystem, loaded = module(), module("fsspec_filesystem"), torch.zeros(2)
    with scratch_folder() as folder:
        dcp.save({"w": torch.ones(2)}, storage_writer=dcp.FsspecWriter(str(folder)))
        dcp.load({"w": loaded}, storage_reader=fsspec_filesystem.FsspecReader(str(folder)))
    assert loaded.tolist() == [1, 1]


def check_fsspec_members() -> None:
    from ._checks import scratch_folder

    with scratch_folder() as folder:
        (folder / "file").touch()
        reader = module("_fsspec_filesystem").FsspecReader(str(folder), batched=True)
        assert reader.fs.ls(str(folder)) == [str(folder / "file")]


def adapt_get_fqns(original: Any) -> Any:
    def _get_fqns(*args: Any, **kwargs: Any) -> Any:
        modifiers = ["dsd_fqn_modifiers"] if len(args) > 2 and isinstance(args[2], str) else []
        names = ["model", "name", *modifiers, "skip_ddp_prefix", "skip_compiler_prefix"]
        if len(args) > len(names):
            raise TypeError("_get_fqns() got too many positional arguments.")
        return original(**dict(zip(names, args)), **kwargs)

    return _get_fqns


def get_fqns_both_ways(get_fqns: Any) -> None:
    import torch

    model = torch.nn.Sequential(torch.nn.Linear(1, 1, device="meta"))
    assert get_fqns(model, "0.bias", True, True) == get_fqns(model, "0.bias", _MODIFIERS, True, True) == {"0.bias"}


def check_state_dict_options() -> None:
    assert module("state_dict").StateDictOptions(strict=False, dsd_fqn_modifiers=_MODIFIERS).strict is False


PATCHES = [
    Table(
        id=_FIELDS,
        summary="Checkpoint plans and metadata have the fields and helpers of every release.",
        symptom="ImportError: cannot import name '_compare_save_plans'",
        target=DCP,
        check=check_fields,
        rows=[
            LaterField(f"{DCP}.metadata:Metadata", "version", None, since="2.9"),
            LaterField(f"{DCP}.metadata:StorageMeta", "modules", [], since="2.7"),
            LaterField(f"{DCP}.metadata:TensorProperties", "strides", None, since="2.15"),
            LaterField(f"{DCP}.planner:SavePlan", "usable", True, since="2.7"),
            LaterField(f"{DCP}.planner:WriteItem", "bytes_io_data", None, since="2.8"),
            LaterField(f"{FILES}:_StorageInfo", "transform_descriptors", None, since="2.7"),
            Adapted(
                f"{DCP}.planner:WriteItem.__init__",
                "torch 2.8 put `bytes_io_data` before `tensor_data`.",
                lazily("members", "adapt_write_item_fields"),
                write_item_by_position,
            ),
            Restored("BytesIOWriteData", f"{DCP}.planner", MEMBERS),
            Restored(
                "_compare_save_plans _contains_usable_plan _merge_delta_local_plans", f"{DCP}.planner_helpers", MEMBERS
            ),
            Restored("_assert_same_keys", f"{DCP}.utils", MEMBERS),
            Restored("barrier", f"{DCP}.utils:_DistWrapper", MEMBERS),
            Parameter(
                f"{DCP}.default_planner:DefaultSavePlanner.__init__",
                "enable_plan_caching",
                False,
                since="2.7",
                position=5,
            ),
        ],
    ),
    Table(
        id=_WRITING,
        summary="`_write_item` and the other helpers of the file system writer take each of their signatures.",
        symptom="TypeError: _write_item() missing 2 required positional arguments",
        target=DCP,
        check=check_write_helpers,
        rows=[
            Restored("SerializationFormat", FILES, f"{__package__}._enums"),
            Restored("_StorageWriterTransforms _StorageReaderTransforms", FILES, f"{BACKPORTS}.transforms"),
            *(
                Adapted(
                    f"{FILES}:{name}",
                    "torch 2.7 added `transforms` and `safe_tensors`; 2.8 made the second `serialization_format`.",
                    lazily("writing", f"adapt{name}"),
                    example,
                )
                for name, example in (
                    ("_write_item", write_item_both_ways),
                    ("_write_files_from_queue", write_no_files_both_ways),
                )
            ),
            Restored("_write_data", WRITER, f"{BACKPORTS}.writing"),
            Parameter(f"{WRITER}._write_data", "safe_tensors", False, since="2.7", until="2.7", position=3),
            Restored("metadata_path _get_metadata_path _metadata_exists", WRITER, MEMBERS),
            Restored("_get_metadata_path", READER, MEMBERS),
            Restored("ls", f"{FILES}:FileSystem", MEMBERS),
            Parameter(
                f"{FILES}:FileSystemWriter.__init__",
                "serialization_format",
                SerializationFormat.TORCH_SAVE,
                since="2.8",
            ),
            *(
                row
                for method in (f"{WRITER}.set_up_storage_writer", f"{READER}.set_up_storage_reader")
                for row in (
                    OpenParameter(method, "rank", since="2.9", inert=True),  # it counts only without collectives
                    OpenParameter(method, "use_collectives", True, since="2.9"),
                )
            ),
        ],
    ),
    Patch(
        id=_EXTENSIONS,
        summary="Checkpoints are written and read through extensions, such as compression, before torch 2.7.",
        symptom="ModuleNotFoundError: No module named 'torch.distributed.checkpoint._extension'",
        target=DCP,
        gate={"torch": "<2.7"},
        requires=[_WRITING],
        probe=lambda: not hasattr(module(), "_extension"),
        apply=provide_extensions,
        check=check_extensions,
    ),
    Table(
        id=_FSSPEC_NAMES,
        summary="FsspecReader and FsspecWriter are public before torch 2.15.",
        symptom="ImportError: cannot import name 'FsspecWriter' from 'torch.distributed.checkpoint'",
        target=DCP,
        check=check_fsspec,
        rows=[Module(FSSPEC, f"{DCP}.fsspec_filesystem"), Moved("FsspecReader FsspecWriter", FSSPEC, DCP)],
    ),
    Table(
        id="checkpoint.fsspec-keywords",
        summary="FsspecReader and FsspecWriter take their later keywords, which older releases would hand to fsspec.",
        symptom="TypeError: FsspecWriter.__init__() got an unexpected keyword argument 'cache_staged_state_dict'",
        target=(FSSPEC, f"{DCP}.fsspec_filesystem"),
        requires=[_WRITING, _FSSPEC_NAMES],
        check=check_fsspec_members,
        rows=[
            Renamed(f"{FSSPEC}:FileSystem", f"{FSSPEC}:_FileSystem"),
            Restored("ls", f"{FSSPEC}:FileSystem", MEMBERS),
            *(
                FsspecParameter(f"{DCP}:{cls}.__init__", name, default, since=since)
                for cls, name, default, since in (
                    ("FsspecWriter", "_extensions", None, "2.7"),
                    ("FsspecWriter", "serialization_format", SerializationFormat.TORCH_SAVE, "2.8"),
                    ("FsspecWriter", "cache_staged_state_dict", False, "2.15"),
                    ("FsspecReader", "batched", True, "2.16"),
                    ("FsspecReader", "max_batch_size", 1024, "2.16"),
                    ("FsspecReader", "max_batch_bytes", 256 << 20, "2.16"),
                    ("FsspecReader", "cpu_workers", None, "2.16"),
                    ("FsspecReader", "io_workers", 2, "2.16"),
                )
            ),
        ],
    ),
    Table(
        id="checkpoint.state-dict",
        summary="The state dict helpers take their arguments with and without `dsd_fqn_modifiers`.",
        symptom="TypeError: StateDictOptions.__init__() got an unexpected keyword argument 'dsd_fqn_modifiers'",
        target=STATE,
        check=check_state_dict_options,
        rows=[
            Parameter(f"{STATE}:StateDictOptions.__init__", "dsd_fqn_modifiers", _MODIFIERS, since="2.7", position=8),
            Parameter(f"{STATE}:_iterate_valid_model_state", "dsd_fqn_modifiers", _MODIFIERS, since="2.7", position=1),
            Parameter(f"{STATE}:_get_fqns", "dsd_fqn_modifiers", _MODIFIERS, since="2.7"),
            Adapted(
                f"{STATE}:_get_fqns",
                "torch 2.7 put `dsd_fqn_modifiers` before the two flags.",
                adapt_get_fqns,
                get_fqns_both_ways,
            ),
        ],
    ),
]
