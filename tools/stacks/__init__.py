"""Virtual environments with real torch, torch_npu and torch_xla wheels, on a machine without accelerators.

They are built on first use, in ``.stacks/`` or in the folder that COMPATPATCH_STACKS names.
"""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from pathlib import Path

from compatpatch.patches._stacks import TESTED
from compatpatch.patches.checks import LOOPBACK

from . import placeholders

ROOT = Path(__file__).resolve().parents[2]
NAMES = tuple(TESTED)
FOLDER = Path(os.environ.get("COMPATPATCH_STACKS") or ROOT / ".stacks").resolve()
XLA_ON_THE_CPU = {"PJRT_DEVICE": "CPU", "TPU_SKIP_MDS_QUERY": "1", "JAX_PLATFORMS": "cpu"}
"""Without these, torch_xla and JAX would ask a cloud's metadata server for TPUs."""
ON_THE_CPU = {"OMP_NUM_THREADS": "1", **LOOPBACK, **XLA_ON_THE_CPU}

_OURS = ("packaging", "wrapt", "rich", "pytest", "expecttest", "safetensors")
_OF_TORCH = (
    "filelock",
    "typing-extensions",
    "sympy",
    "networkx",
    "jinja2",
    "fsspec",
    "numpy",
    "setuptools<81",
    "pyyaml",
)
_EXTRA = {
    "torch-2.4.1": ("optree",),  # DTensor uses optree's pytree registry where it is installed
    "torch-2.8.0": ("optree",),
    "xla-2.8.1": ("jax==0.6.2", "jaxlib==0.6.2"),
    "xla-2.9.0": ("jax==0.7.1", "jaxlib==0.7.1", "flax"),
}
_PYTHON = {"torch-2.4.1": "3.9"}
_DEFAULT_PYTHON = "3.11"  # the one release that every other wheel is built for


def python(name: str) -> Path:
    """Return the stack's interpreter, building the stack if need be."""
    if name not in TESTED:
        raise SystemExit(f"Unknown stack {name!r}. Choose from: {', '.join(NAMES)}")
    folder = FOLDER / name
    interpreter, stamp = folder / "bin" / "python", folder / "requirements.txt"
    wheels = [f"{package.replace('_', '-')}=={version}" for package, version in TESTED[name].items()]
    others = [*_OURS, *_OF_TORCH, *_EXTRA.get(name, ())]
    wanted = "".join(f"{requirement}\n" for requirement in wheels + others)
    if not stamp.exists() or stamp.read_text() != wanted:
        print(f"Building the stack {name} in {folder}", file=sys.stderr, flush=True)
        _build(interpreter, _PYTHON.get(name, _DEFAULT_PYTHON), wheels, others)
        stamp.write_text(wanted)
    return interpreter


def environment() -> dict[str, str]:
    """The variables to run a stack with: this checkout, ranks on loopback, and XLA on the CPU."""
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    return {**inherited, **ON_THE_CPU, "PYTHONPATH": str(ROOT)}


def _build(interpreter: Path, python_version: str, wheels: list[str], others: list[str]) -> None:
    def run(*command: object) -> None:
        subprocess.run(list(map(str, command)), check=True, env=environment())

    folder = interpreter.parents[1]
    install: tuple[object, ...]
    if shutil.which("uv"):
        run("uv", "venv", "-q", "--clear", "-p", python_version, folder)
        install = ("uv", "pip", "install", "-q", "-p", interpreter)
    else:
        run(sys.executable, "-m", "venv", "--clear", folder)
        install = (interpreter, "-m", "pip", "install", "-q", "--no-compile", "--disable-pip-version-check")
    if placeholders.can_be_built():
        native = [wheel for wheel in wheels if not wheel.startswith("torch-xla")]
        run(*install, *others, *(wheel for wheel in wheels if wheel not in native))
        run(*install, "--no-cache-dir", "--no-deps", *native)  # a cached wheel would be changed through its links
        placeholders.install(next(folder.glob("lib/python*/site-packages")))
    else:
        run(*install, *wheels, *others)
    run(interpreter, "-W", "ignore", "-c", "import torch._dynamo, torch.distributed._tensor")
