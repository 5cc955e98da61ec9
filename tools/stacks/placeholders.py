"""Placeholders for the vendor libraries (CUDA, CANN) that Linux wheels link against and CPU work never calls.

They satisfy the dynamic loader and answer "no device", which saves several GB a stack. The wheels stay as they are.
"""

from __future__ import annotations

import platform
import re
import shutil
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path

VENDOR = re.compile(r"lib(cu|nv|nccl|hccl|ascend|acl|ge_|graph|opapi|nnopbase|runtime|msprof|metadef|atb)")
SYSTEM_LIBRARIES = ("libc.so.6", "libm.so.6", "libstdc++.so.6", "libgcc_s.so.1")
CUDA_ERROR_NO_DEVICE = 100

# Newer torch-npu expects a CPU build of torch: it registers allocator option names that a CUDA
# build has already taken, and the process aborts ("Duplicated key"). This runs just before
# libtorch_npu.so initialises and forgets the names, which only validate PYTORCH_ALLOC_CONF.
FORGET_ALLOCATOR_KEYS = """
#include <c10/core/AllocatorConfig.h>
__attribute__((constructor)) static void forget() {
  c10::CachingAllocator::AcceleratorAllocatorConfig::getMutableKeys().clear();
}
"""


def can_be_built() -> bool:
    tools = ("gcc", "g++", "nm", "readelf", "fallocate")
    return (platform.system(), platform.machine()) == ("Linux", "x86_64") and all(map(shutil.which, tools))


def install(site_packages: Path) -> None:
    torch, torch_npu = site_packages / "torch", site_packages / "torch_npu"
    _write_placeholders(torch, _system_libraries())
    _drop_gpu_code(torch)
    if torch_npu.is_dir():
        _write_npu_placeholders(torch_npu, torch)


def _output(*command: object) -> str:
    return subprocess.run([str(c) for c in command], check=True, stdout=subprocess.PIPE, text=True).stdout


def _symbols(library: Path, which: str) -> list[str]:
    return [line.split()[-1] for line in _output("nm", "-D", which, library).splitlines() if line.split()[-2] != "w"]


def _needed(library: Path) -> list[str]:
    return re.findall(r"\(NEEDED\).*\[(.*)\]", _output("readelf", "-d", library))


def _version_owners(library: Path) -> dict[str, str]:
    """Map each symbol version that `library` requires to the file that must define it."""
    owners, owner = {}, ""
    needs = _output("readelf", "-VW", library).partition("Version needs section")[2]
    for kind, name in re.findall(r"(File|Name): (\S+)", needs):
        if kind == "File":
            owner = name
        else:
            owners[name] = owner
    return owners


def _write_placeholders(
    package: Path,
    providers: list[Path],
    opened_at_run_time: tuple[str, ...] = (),
    on_load: dict[str, str] | None = None,
    include: tuple[Path, ...] = (),
) -> None:
    """Put a placeholder in package/lib for each vendor library that the package links against.

    `on_load` maps a placeholder's name to C++ source to compile into it, with headers from `include`.
    """
    libraries = [*package.glob("lib/*.so*"), *package.glob("_C*.so")]
    shipped = {library.name for library in libraries}
    defined = {s.partition("@")[0] for lib in libraries + providers for s in _symbols(lib, "--defined-only")}
    exports: dict[str, dict[str, set[str]]] = {}  # the symbols of each placeholder, by version
    for name in opened_at_run_time:
        exports.setdefault(name, defaultdict(set))
    for library in libraries:
        missing = [name for name in _needed(library) if VENDOR.match(name) and name not in shipped]
        owners = _version_owners(library)
        for name in missing:
            exports.setdefault(name, defaultdict(set))
        for symbol in _symbols(library, "--undefined-only") if missing else []:
            name, _, version = symbol.partition("@")
            if owners.get(version) in missing:
                exports[owners[version]][version].add(name)
            elif not version and name not in defined and not name.startswith(("Py", "_Py")):
                exports[missing[0]][""].add(name)
    for soname, by_version in exports.items():
        names = sorted(set().union(*by_version.values()))
        script = "".join(f"{v} {{ global: {'; '.join(sorted(n))}; }};\n" for v, n in by_version.items() if v)
        with tempfile.TemporaryDirectory() as tmp:
            source, version_script = Path(tmp, "s.c"), Path(tmp, "s.map")
            source.write_text("".join(f"long {n}(void) {{ return {CUDA_ERROR_NO_DEVICE}; }}\n" for n in names))
            version_script.write_text(script)
            flags: list[object] = [f"-Wl,--version-script={version_script}"] if script else []
            if on_load and soname in on_load:
                Path(tmp, "on_load.cpp").write_text(on_load[soname])
                flags += [Path(tmp, "on_load.cpp"), "-std=c++20", *(f"-I{d}" for d in include), "-lstdc++"]
            _output(
                "gcc", "-w", "-shared", "-fPIC", f"-Wl,-soname,{soname}", source, *flags, "-o", package / "lib" / soname
            )


def _system_libraries() -> list[Path]:
    return [Path(_output("gcc", f"-print-file-name={name}").strip()) for name in SYSTEM_LIBRARIES]


def _write_npu_placeholders(torch_npu: Path, torch: Path) -> None:
    uses_keys = "getMutableKeys" in _output("nm", "-D", torch_npu / "lib/libtorch_npu.so")
    on_load = {"libascendcl.so": FORGET_ALLOCATOR_KEYS} if uses_keys and (torch / "lib/libc10_cuda.so").exists() else {}
    providers = [*_system_libraries(), *torch.glob("lib/*.so*")]
    _write_placeholders(torch_npu, providers, ("libopapi.so",), on_load, (torch / "include",))


def _drop_gpu_code(package: Path) -> None:
    """Free the disk blocks of embedded GPU machine code, which nothing reads without a device."""
    for library in package.glob("lib/libtorch_cuda*.so"):
        section = re.search(r"\.nv_fatbin\s+\S+\s+\S+\s+(\S+)\s+(\S+)", _output("readelf", "-SW", library))
        if section:
            offset, size = (int(field, 16) for field in section.groups())
            subprocess.run(["fallocate", "-p", "-o", str(offset), "-l", str(size), str(library)], check=False)
