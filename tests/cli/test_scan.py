"""What `scan` finds in source. The expected releases were read from the wheels."""

import ast
import json
import textwrap

import pytest

from compatpatch._cli import main
from compatpatch._scan import sieve

FSDP = "from torch.distributed.fsdp import fully_shard"
UNCOVERED = "from torch.distributed.tensor.experimental._context_parallel import flex_cp_allgather"  # from 2.10


@pytest.fixture
def scan(tmp_path, capsys):
    def run(source, torch="2.5", *options):
        (tmp_path / "code.py").write_text(textwrap.dedent(source), encoding="utf-8")
        code = main(["scan", str(tmp_path / "code.py"), "--torch", torch, "--json", *options])
        result = json.loads(capsys.readouterr().out)
        assert not result["skipped"] and code == bool(result["uncovered"])
        return result

    return run


def brief(result, *fields):
    return [(use["line"], use["name"].rpartition(".")[2], *(use[field] for field in fields)) for use in result["uses"]]


def test_present_covered_and_missing(scan):
    source = f"from torch.distributed.tensor import DTensor\n{FSDP}\n{UNCOVERED}\nimport torch.distributed, os"
    result = scan(source)
    assert brief(result, "status", "patches") == [
        (1, "DTensor", "present", []),
        (2, "fully_shard", "covered", ["moves.fsdp"]),
        (3, "flex_cp_allgather", "missing", []),
    ]
    assert result["uncovered"] == 1 and result["runs_on"]["torch"]["patched"][0] == "2.10"
    assert scan(source, "2.10.0+cu128")["uncovered"] == 0


def test_a_keyword_that_partial_binds(scan):
    source = "import functools, torch\nfunctools.partial(torch.mm, out_dtype=torch.float32)"
    assert brief(scan(source), "status") == [(2, "mm(out_dtype=)", "missing")]


def test_a_method_of_a_modules_class_takes_no_self(scan):
    assert scan("import torch\ntorch.backends.mkldnn.is_available()", "2.16")["uses"] == []


def test_the_releases_that_code_runs_on(scan):
    runs_on = scan(f"{FSDP}\nfrom torch.distributed.tensor._op_schema import PlacementStrategy")["runs_on"]["torch"]
    assert runs_on["unpatched"] == ["2.6", "2.7"] and len(runs_on["patched"]) == 13


@pytest.mark.parametrize(
    "source",
    [
        "import torch\ntorch.distributed.fsdp.fully_shard(m)",
        "import torch as t\nt.distributed.fsdp.fully_shard(m)",
        "import torch.distributed as dist\ndist.fsdp.fully_shard(m)",
        "from torch import (  # lazily\n    distributed as d); d.fsdp.fully_shard(m)",
        "from torch.distributed import fsdp as f\nshard = f.fully_shard",
        "import torch; d = torch.distributed; f = d.fsdp\nf.fully_shard(m).forward()",
        "from torch.distributed.fsdp import *\nfully_shard(m); print(m)",
        "import importlib; f = importlib.import_module('torch.distributed.fsdp')\ngetattr(f, 'fully_shard')",
        "def f():\n    dist.fsdp.fully_shard(m)\nimport torch.distributed as dist",
        "def g(): global d; import torch.distributed as d\ndef f(): d.fsdp.fully_shard(m)",
        "import torch\nx = f'{torch.distributed.fsdp.fully_shard}'",
        "import torch\nclass A(Base, shard=[torch.distributed.fsdp.fully_shard for _ in y]): pass",
    ],
)
def test_aliases_and_chains_are_followed(scan, source):
    assert brief(scan(source), "status") == [(2, "fully_shard", "covered")]


@pytest.mark.parametrize(
    "source",
    [
        "import torch.distributed as dist\ndef f(dist): dist.fsdp.fully_shard(m)",
        "import torch.distributed as dist\ndist = other\ndist.fsdp.fully_shard(m)",
        "import torch.distributed as dist\n[dist.fsdp.fully_shard for dist in y]",
        "class A:\n    import torch.distributed as dist\n    def f(self): dist.fsdp.fully_shard(m)",
        "from .torch.distributed.fsdp import fully_shard\nfrom mytorch.distributed.fsdp import fully_shard",
        "import torch\n'torch.distributed.fsdp.fully_shard'  # torch.distributed.fsdp.fully_shard",
        "import torch\ntorch.distributed.fsdp.fully_shard = mine",
        "import torch\ntorch.distributed.rpc.init_rpc(); torch.distributed.all_reduce(x, group=g); torch.nn.Linear(1)",
    ],
)
def test_other_things_of_the_same_name_are_left_alone(scan, source):
    assert scan(source)["uses"] == []


@pytest.mark.parametrize(
    ("source", "guard"),
    [
        ("try:\n    USE\nexcept ImportError:\n    pass", "try"),
        ("try:\n    USE\nexcept (OSError, ModuleNotFoundError):\n    pass", "try"),
        ("try:\n    USE\nexcept:\n    pass", "try"),
        ("try:\n    from torch.distributed.fsdp import FSDPModule\nexcept ImportError:\n    USE", "try"),
        ("with contextlib.suppress(ImportError):\n    USE", "try"),
        ("if torch.__version__ >= '2.10':\n    USE", "version-check"),
        ("if is_torch_greater_or_equal('2.10'):\n    pass\nelse:\n    USE", "version-check"),
        ("V = parse(torch.__version__)\nNEW = V >= (2, 10)\ndef f():\n    if NEW:\n        USE", "version-check"),
        ("def f():\n    if not TORCH_VERSION_AT_LEAST_2_10:\n        return\n    USE", "version-check"),
        ("import torch\nif hasattr(torch, 'accelerator'):\n    USE", "version-check"),
        ("if typing.TYPE_CHECKING:\n    USE", "typing"),
        ("if TYPE_CHECKING:\n    pass\nelse:\n    USE", None),
        ("try:\n    USE\nexcept ValueError:\n    pass", None),
        ("try:\n    USE\nfinally:\n    pass", None),
        ("try:\n    USE\nexcept ImportError:\n    raise SystemExit('upgrade')", None),
        ("try:\n    def f():\n        USE\nexcept ImportError:\n    pass", None),
        ("try:\n    import yaml\nexcept ImportError:\n    USE", None),
        ("if is_torch_available() and torch.distributed.is_available():\n    USE", None),
        ("if sys.version_info >= (3, 12):\n    USE", None),
        ("if getattr(config, 'torch_dtype', None) is None:\n    USE", None),
        ("import torch\nm = torch.distributed.init_device_mesh()\nif getattr(m, 'ndim', 1) > 1:\n    USE", None),
        (
            "import torch\nm = torch.distributed.init_device_mesh()\nif hasattr(m, '_unflatten'):\n    USE",
            "version-check",
        ),
        ("if torch.greater(x, torch.atleast_2d(y)).any():\n    USE", None),
        ("try:\n    done = False\nexcept Exception:\n    pass\nif not done:\n    USE", None),
        (
            "try:\n    import torch.accelerator\n    OK = True\nexcept ImportError:\n    OK = False\nif OK:\n    USE",
            "version-check",
        ),
        (
            "try:\n import torch.accelerator\n with suppress(OSError): f()\n OK = True\nexcept: pass\nif OK: USE",
            "version-check",
        ),
        ("try:\n    import torch.nn\n    OK = True\nexcept ImportError:\n    OK = False\nif OK:\n    USE", None),
        (
            "OK = False\nwith suppress(ImportError):\n  import torch.accelerator, torch.nn\n  OK = True\nif OK: USE",
            "version-check",
        ),
        ("if torch.__version__ < '2.1.2':\n    raise SystemExit\nUSE", None),
        ("if torch.version.cuda:\n    USE", None),
        ("if torch.__version__ >= '2.10':\n    pass\nUSE", None),
    ],
)
def test_guards(scan, source, guard):
    result = scan(source.replace("USE", UNCOVERED))
    assert [use["guard"] for use in result["uses"] if "allgather" in use["name"]] == [guard]
    assert result["uncovered"] == (guard is None)


def test_asking_for_a_package_guards_none_of_its_names(scan):
    source = "try:\n    import torch.distributed as dist\nexcept ImportError:\n    dist = None\n"
    assert brief(scan(f"{source}if dist:\n    dist.shrink_group([])"), "guard") == [(6, "shrink_group", None)]


def test_a_name_keeps_the_guard_of_its_import(scan):
    source = f"try:\n    {UNCOVERED}\nexcept ImportError:\n    flex_cp_allgather = None\ndef f(): flex_cp_allgather()"
    assert brief(scan(source), "guard") == [(2, "flex_cp_allgather", "try"), (5, "flex_cp_allgather", "try")]


@pytest.mark.parametrize(
    "source",
    [
        "import torch\ntorch.backends.cuda.sdp_kernel()",
        "import torch\ngetattr(torch, 'accelerator')",
        "from torch import nn\nnn.attention.flex_attention",
        "from torch import cpu\ncpu.is_initialized()",
        "import torch.nn.functional as F\nF.scaled_dot_product_attention(q, k, v, enable_gqa=True)",
    ],
)
def test_no_way_in_is_passed_over(scan, source):
    assert [use["line"] for use in scan(source)["uses"]] == [2]


def test_members_of_instances(scan):
    source = """\
        from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
        init_device_mesh("cpu", (4,))["dp"]._unflatten(0, (2, 2), names)
        def f(mesh: Optional[DeviceMesh], other):
            mesh._get_root_mesh(), mesh.size(), other._unflatten()
    """
    assert brief(scan(source), "status") == [(2, "_unflatten", "covered"), (4, "_get_root_mesh", "covered")]


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("torch.optim.Muon(p)", "Muon"),
        ("torch.mm(a, b, out_dtype=t)", "mm(out_dtype=)"),
        ("torch.ops.aten._grouped_mm.default", "_grouped_mm"),
        ("torch._dynamo.config.recompile_limit = 9", "recompile_limit"),
        ("x = torch.zeros(2).to(d); x.hash_tensor()", "hash_tensor"),
        ("torch.nn.Linear(1, 1).set_submodule('a', m)", "set_submodule"),
        ("class A(torch.nn.Module):\n    def f(self): self.set_submodule('a', m)", "set_submodule"),
        (
            "class A(torch.utils.data.DataLoader):\n    def f(self): super().__init__(d, in_order=0)",
            "DataLoader(in_order=)",
        ),
        ("class A(torch.nn.Module):\n    def set_submodule(self): self.set_submodule()", None),
        ("torch.hash_tensor = mine; torch.npu.synchronize()", None),
    ],
)
@pytest.mark.parametrize("padding", ["", "# large enough for the sieve\n" * 200], ids=["small", "large"])
def test_all_of_torch(scan, source, name, padding):
    function = "def f():\n" + textwrap.indent(source, "    ")
    result = scan(f"import torch\n{padding}{source if source.startswith('class') else function}", "2.4")
    assert [found for _, found in brief(result)] == ([name] if name else [])


def test_the_sieve_changes_no_result(scan, monkeypatch):
    source = '''\
        def late(): shard(m)
        class Plain(nn.Module):
            """
        def prose():
            """
            def idle(self): return torch.ones(1)
            def by_keyword(
                self, mesh: DeviceMesh
            ):
                mesh._get_root_mesh()
        def hands_on():
            d = torch.distributed
            d.all_gather_single
        def binds():
            global T
            from torch.distributed.tensor import _op_schema as T
        def reads(): T.OpSpec
        import torch
        from torch.distributed.device_mesh import DeviceMesh
        from torch.distributed.fsdp import fully_shard as shard
    '''
    misleading = "def f():\n    x = [\n1]\n    y = 2\n" + textwrap.dedent(source)
    whole = [brief(scan(each)) for each in (source, misleading)]
    assert {"fully_shard", "_get_root_mesh", "all_gather_single", "OpSpec"} <= {name for _, name in whole[0]}
    monkeypatch.setattr(sieve, "LARGE_KILOBYTES", 0)
    assert [brief(scan(each)) for each in (source, misleading)] == whole


@pytest.mark.parametrize(
    ("source", "verdict"),
    [
        ("USE", "blocked"),
        ("if is_torch_available():\n    USE", "blocked"),
        ("class A:\n    USE", "blocked"),
        ("def f():\n    USE", "at-risk"),
        ("if options.ring:\n    USE", "at-risk"),
        ("try:\n    USE\nexcept ImportError:\n    pass", "clear"),
    ],
)
def test_the_verdict(scan, source, verdict):
    result = scan(f"{FSDP}\n{source.replace('USE', UNCOVERED)}")
    assert result["verdict"] == {"unpatched": "blocked", "patched": verdict}
    assert result["imports_on"]["torch"]["patched"][0] == ("2.10" if verdict == "blocked" else "2.4")


def test_what_the_census_cannot_tell_is_listed(scan):
    result = scan("from torch.testing._internal.common_utils import run_tests\nfrom torch import nn, __version__")
    assert result["unrecorded"] == ["torch.testing._internal.common_utils.run_tests"]


def test_a_number_too_long_to_print(scan):
    number = "0x" + "f" * 6000
    source = f"import torch\nif x == -{number}: torch.cuda.amp.GradScaler({number}); torch.mm(a, b, out_dtype={number})"
    assert [name for _, name in brief(scan(f"{source}\nif find_spec({number}): pass"))] == [
        "GradScaler",
        "mm(out_dtype=)",
    ]


def test_keywords_and_arity(scan):
    source = """\
        from torch.distributed._composable.fsdp import MixedPrecisionPolicy as Policy
        Policy(param_dtype=half, param_dtype_override_fn=None)
        Policy(param_dtype_override_fn=choose)
        from torch.distributed.checkpoint.filesystem import _write_item
        _write_item(stream, data, item, key)
        _write_item(*arguments)
    """
    assert brief(scan(source, "2.9"), "status")[1:] == [
        (2, "MixedPrecisionPolicy(param_dtype_override_fn=)", "covered"),
        (3, "MixedPrecisionPolicy(param_dtype_override_fn=)", "missing"),
        (5, "_write_item(_, _, _, _)", "covered"),
    ]


def test_an_import_that_no_release_has(scan):
    result = scan("from torch.distributed.tensor import DTensr\nfrom torch_xla import __version__")
    assert brief(result, "status", "native_on") == [(1, "DTensr", "missing", [])]
    assert result["runs_on"]["torch"] == {"unpatched": [], "patched": []}


def test_torch_xla_has_a_release_of_its_own(scan):
    source = "from torch_xla.experimental.custom_kernel import _histogram"
    assert brief(scan(source, "2.7"), "status") == [(1, "_histogram", "present")]
    result = scan(source, "2.7", "--torch-xla", "2.9.0")
    assert brief(result, "status") == [(1, "_histogram", "covered")]
    assert result["runs_on"]["torch_xla"]["unpatched"] == ["2.4", "2.5", "2.6", "2.7"]


@pytest.mark.parametrize(
    ("source", "replacement"),
    [
        ("from torch.distributed._tensor import DTensor", "torch.distributed.tensor.DTensor"),
        ("from torch.distributed._composable.fsdp import fully_shard", "torch.distributed.fsdp.fully_shard"),
        (
            "from torch.distributed.tensor._op_schema import PlacementStrategy",
            "torch.distributed.tensor._op_schema.OpSpec",
        ),
        ("from torch.cuda.amp import autocast", "torch.amp.autocast"),
    ],
)
def test_replacements(scan, source, replacement):
    assert [use["replacement"] for use in scan(source)["uses"]] == [replacement]


@pytest.mark.parametrize(
    ("call", "rewritten"),
    [
        ("amp.autocast()", 'torch.amp.autocast("cuda", dtype=torch.float16)'),
        ("amp.autocast(False)", 'torch.amp.autocast("cuda", enabled=False)'),
        (
            "amp.autocast(a.on, bf16, cache_enabled=0)",
            'torch.amp.autocast("cuda", enabled=a.on, dtype=bf16, cache_enabled=0)',
        ),
        ("amp.GradScaler(2.0, enabled=on)", 'torch.amp.GradScaler("cuda", init_scale=2.0, enabled=on)'),
        ("amp.custom_fwd(cast_inputs=half)", 'torch.amp.custom_fwd(cast_inputs=half, device_type="cuda")'),
        ("amp.autocast(**options)", None),
        ("amp.autocast(*options)", None),
        ("torch.backends.cuda.sdp_kernel(True, False, False, enable_cudnn=False)", "K([B.FLASH_ATTENTION])"),
        (
            "torch.backends.cuda.sdp_kernel(enable_flash=False, enable_math=a or b)",
            "K([*([B.MATH] if a or b else []), B.EFFICIENT_ATTENTION, B.CUDNN_ATTENTION])",
        ),
    ],
)
def test_deprecated_calls_are_rewritten(scan, call, rewritten):
    (use,) = scan(f"import torch\nfrom torch.cuda import amp\nwith {call}: pass")["uses"]
    if rewritten:
        rewritten = rewritten.replace("K(", "torch.nn.attention.sdpa_kernel(").replace(
            "B.", "torch.nn.attention.SDPBackend."
        )
        ast.parse(rewritten)
    assert (use["status"], use["rewritten"]) == ("present", rewritten)
