"""Errors of packages that do not fit each other, which no patch removes."""

from __future__ import annotations

import re

from . import Change

SYMBOL = r"(?:undefined symbol|Symbol not found(?: in flat namespace)?):? '?_?(_Z\w+|(?:aoti_)?torch_\w+)"
"""As Linux and macOS say it."""
STRINGS = {r"(RK|E)Ss": "2.4-2.6", "__cxx11": "2.7+"}
"""How a symbol spells `std::string` under each C++ ABI, and the releases whose default wheels have that."""
BUILT_FOR = re.compile(
    r"(?i)(?:built for|builds for|compiled (?:for|with|against)):? (?:py)?torch ((?:v?[12]\.\d[\d.]*,? ?){1,20})"
)
MINIMUM = re.compile(
    r"(?i)torch\b[^.]{0,40}?(?:>=|≥|at least|minimum)[ a-z]{0,12}([12]\.\d{1,2})\b"
    r"|torch\b[^.]{0,20}?\bv?([12]\.\d{1,2})(?:\.\d+)?(?:\+ | or (?:later|newer|higher|above|greater))"
    r"|(?:at least|minimum)[ a-z]{0,20}torch[ a-z]{0,12}([12]\.\d{1,2})\b"
)
MAXIMUM = re.compile(r"(<=?|≤|!=|below|less than|at most|up to) ?v?[12]\.\d")
_BASICS = (
    "(?-i:__version__|__file__|_C|Tensor|autograd|cuda|device|float32|from_numpy|load|manual_seed|nn|no_grad|ones|optim"
    "|rand|randn|tensor|utils|zeros)"
)
"""Names that programs use first, and too old for a release of torch to be why one is missing."""
_PLUG_INS = {"npu": "torch_npu", "mlu": "torch_mlu", "musa": "torch_musa", "hpu": "habana_frameworks.torch"}
COMPANIONS = {
    "torchvision": {f"2.{minor}": f"0.{min(minor + 15, 29)}" for minor in range(4, 17)},
    "torchaudio": {f"2.{minor}": f"2.{min(minor, 11)}" for minor in range(4, 17)},
    "torchao": {
        "2.8": "0.14.0",
        "2.9": "0.15.0",
        "2.10": "0.16.0",
        **{f"2.{minor}": "0.18" for minor in range(11, 17)},
    },
    "xformers": {
        **{"2.4": "0.0.28.post1", "2.5": "0.0.29.post1", "2.6": "0.0.29.post3"},
        **{"2.7": "0.0.31.post1", "2.8": "0.0.32.post2", "2.9": "0.0.33.post2"},
    },
}
"""By their requirements or their own checks, the versions for the last bug-fix release of each torch."""

_EXTENSION = "An extension that was compiled for another torch"
_ONE_TORCH = (
    "torch's C++ interface changes with each release, so a compiled package fits only the torch that it was built "
    "against. No patch in Python can bridge that."
)
_REBUILD = ("Install the package's build for your torch, or compile it here: `pip install --no-build-isolation`.",)
_NO_PROCEDURE = r"(procedure|program) could not be found|找不到指定的程序|WinError 127"
_COMPILED = r"(_C\w*|\w*(cuda|torch|_ext|_fused|_qattn)\w*):"
_CUDA = "The default wheels have CUDA 12.1 to 12.6 up to torch 2.7, 12.8 from 2.8, and 13 from 2.11."
_TORCH = r"\b(py)?torch\b"
_RELEASE = r"v?[12]\.\d"

_FIRST_TO_COMPILE_FOR = {"10.0": "2.6", "12.0": "2.7", "10.3": "2.8", "12.1": "2.8", "11.0": "2.9"}
_FIRST_TO_LINK = {"cusparseLt": "2.6", "cufile": "2.7", "nvshmem_host": "2.9"}

BUILDS = [
    *(
        Change(
            f"Compiling an extension for GPUs of capability {capability}",
            rf"Unknown CUDA arch \({re.escape(capability)}",
            f"torch {since} is the first release whose `cpp_extension` knows them.",
            (f"Move to torch {since}, or set TORCH_CUDA_ARCH_LIST to an earlier capability with `+PTX`.",),
            since=since,
        )
        for capability, since in _FIRST_TO_COMPILE_FOR.items()
    ),
    *(
        Change(
            f"lib{library} is not installed",
            rf"lib{library}\.so[\d.]*: cannot open",
            f"The default wheels need it from torch {since}, and get it from a package of NVIDIA's.",
            ("Install torch with its requirements, or those that `pip check` names.",),
            since=since,
        )
        for library, since in _FIRST_TO_LINK.items()
    ),
    Change(
        _EXTENSION,
        r"(undefined symbol|Symbol not found( in flat namespace)?):? '?"
        r"_*(Z\w{0,4}(2at|3c10|4c10d|5torch|6caffe2)|(aoti_)?torch_|THP)|entry point.{0,300}@(at|c10|torch)@@"
        r"|operator torch(vision|audio)::\w+ does not exist|Couldn't load custom C\+\+ ops"
        r"|'_OpNamespace' '(_C\w*|_\w+_C|fbgemm|torch(vision|audio))' object has no|was built for: PyTorch"
        r"|PyTorch version mismatch|due to incompatible torch version|were compiled with different CUDA"
        r"|torch.{0,200}not ABI.compatible"
        r"|(built|compiled) (for|with|against) (py)?torch v?[12]\.\d.{0,80}\b(but|you have)"
        r"|Could not load this library: \S*(torch(audio|vision|text|_[a-z]+)|pyg|fbgemm_gpu)[\\/]"
        rf"|DLL load failed while importing {_COMPILED}.{{0,30}}({_NO_PROCEDURE})",
        _ONE_TORCH,
        _REBUILD,
    ),
    Change(
        _EXTENSION,
        rf"{_NO_PROCEDURE}|DLL load failed while importing {_COMPILED}|Could not load this library"
        r"|referenced unknown base type '(c10|torch)|Failed to load image Python extension",
        _ONE_TORCH,
        _REBUILD,
        assumes="that what fails to load is an extension of torch's, and that none of its files is absent.",
    ),
    Change(
        "TorchCodec does not load",
        r"Could not load (this library: \S*)?libtorchcodec",
        "TorchCodec is compiled for certain releases of torch and its CUDA, and needs FFmpeg's shared libraries. An "
        "undefined symbol further down means the first, and a missing `libav` the second.",
        ("Install the TorchCodec that its table gives for your torch, and an FFmpeg that the message lists.",),
    ),
    Change(
        "A build for another CUDA",
        r"lib(cudart|nvrtc)\.so\.[\d.]+: cannot open|detected CUDA version \([\d.]+\) mismatches"
        r"|does not match the version torch was compiled with",
        f"torch and its extensions each need the libraries of the CUDA that they were built for. {_CUDA}",
        ("Compare the error's CUDA with `torch.version.cuda`, and install torch and the package for the same one.",),
    ),
    Change(
        "NVIDIA's libraries are not those that torch was built for",
        r"lib(torch_cuda|c10_cuda|cu\w+)\.so[\d.]*: undefined symbol: _*(nccl|cu|nv)"
        r"|cuDNN version incompatibility|\btorch [\w.+]+ (requires|depends on) nvidia-",
        "Each release of torch requires its own NCCL, cuDNN and CUDA libraries, and older ones were loaded instead.",
        ("Take other copies out of LD_LIBRARY_PATH and LD_PRELOAD, and install those that `pip check` names.",),
    ),
    Change(
        "Ascend's libraries are not those that torch_npu was built for",
        r"libtorch_npu\.so: undefined symbol: _*(ZN\d*(atb|ge)|acl|hccl)|lib(hccl|ascendcl|atb)\.so: cannot open",
        "torch_npu needs the CANN release that it was built for, and ATB's libraries for some operators.",
        ("Install the CANN that torch_npu's table names, and run its `set_env.sh`, and that of ATB, in the shell.",),
    ),
    Change(
        "A build for another GPU or driver",
        r"sm_\d+ is not compatible with the current PyTorch|NVIDIA driver on your system is too old"
        r"|no kernel image is available",
        f"torch and each extension are built for one CUDA and some GPUs. {_CUDA} Blackwell GPUs need 12.8. CUDA 13 "
        "needs a newer driver, and leaves out the GPUs before Turing.",
        ("Install builds for a CUDA that fits both your GPU and your driver. See `torch.cuda.get_arch_list()`.",),
    ),
    Change(
        "A Linux that is too old for the wheel",
        r"GLIBC_2\.2[5-8]' not found.{0,300}/torch/",
        "From torch 2.7 the default wheels need glibc 2.28.",
        ("Use a newer system or a container, or move to torch 2.6.",),
        since="2.7",
    ),
    Change(
        "An extension that is compiled as C++17",
        r"C\+\+20 or later compatible compiler is required"
        r"|(ATen|c10|torch)[\\/]\S{1,100}\.h.{0,200}std[:=](gnu|c)\+\+20",
        "torch's headers use C++20 from 2.13, and check for it from 2.14.",
        ("Change the extension's `-std=c++17` to `-std=c++20`, or leave the flag to torch. Or move to torch 2.12.",),
        since="2.13",
    ),
    Change(
        "An extension's source that calls `tensor.type()`",
        r"(convert|conversion from).{0,30}DeprecatedTypeProperties.{0,20}ScalarType",
        "From torch 2.6, the `AT_DISPATCH` macros take only a `ScalarType`.",
        ("In those macros, write `tensor.scalar_type()`, which every release takes.",),
        since="2.6",
    ),
    Change(
        "An extension's source that was written for a newer stable interface",
        r"no (member|type) named '\w+' in (namespace )?'torch::(stable|headeronly)"
        r"|'(class|struct) torch::stable::\w+' has no member",
        "`torch::stable` came with torch 2.8, and each release adds to it: `Tensor::layout` is from 2.11.",
        ("Build against the torch that the extension names, or build an earlier release of the extension.",),
    ),
    Change(
        "An extension's source that was written for another torch",
        r"(is not a member of|in namespace|error: namespace|no (member|type) named '\w+' in) '(at|c10d?|torch)\b"
        r"|'(class|struct) (at|c10d?|torch)::.{0,80}has no member"
        r"|fatal error: '?(ATen|c10|THC|torch/(csrc|headeronly))/\S+( file not found|: No such file)",
        "torch's headers change with each release, and are not recorded.",
        ("Build a release of the extension that names your torch, or move to the torch that it names.",),
    ),
    Change(
        "Inductor needs openssl",
        r"No such file or directory: 'openssl'",
        "From torch 2.8, Inductor runs `openssl` to hash the headers that it precompiles.",
        ("Install openssl, or set `torch._inductor.config.cpp_cache_precompile_headers = False`.",),
        since="2.8",
        raised_in="torch/_inductor",
    ),
    Change(
        "A release of torch that has no wheel for this environment",
        r"(satisfies the requirement|No matching distribution found for) torch(?![\w-])",
        "The index has no such wheel for this Python and platform. torch needs Python 3.9 from 2.6, 3.10 from 2.9 "
        "and 3.11 from 2.15, and has none for a Python that came later. Nightlies and `+cu` builds are kept apart.",
        ("Choose a release among those that pip lists, or change the Python or the index.",),
    ),
    Change(
        "A library's own check of torch's version",
        r"vulnerability issue in 'torch\.load'",
        "transformers refuses `torch.load` before torch 2.6, where a file can run code in spite of `weights_only`.",
        ("Move to torch 2.6, or use the model's safetensors files. compatpatch leaves the check alone.",),
    ),
    Change(
        "A library's own check of torch's version",
        rf"\b(requires?(?! grad)|required(?! from| by sub)|needs?|only (supported|available|supports|works)"
        rf"|upgrade|minimum|please (install|update|use))\b[^.]{{0,80}}{_TORCH}[^.]{{0,40}}?{_RELEASE}"
        rf"|{_TORCH}(\.\w+)?( version)? ?(>=?|≥)? ?{_RELEASE}\S* (\w+ ){{0,3}}(required|needed)"
        rf"|{_TORCH}( version|\.__version__)? (must|should|needs to|has to) be [^.]{{0,30}}{_RELEASE}"
        rf"|requires? a (newer|later|more recent) (version of )?{_TORCH}|(unsupported|incompatible) {_TORCH} version"
        rf"|not (supported|available|compatible) (for|in|on|with) {_TORCH} ?(version |<=? ?)+{_RELEASE}",
        "The library goes by torch's version number, which compatpatch never changes.",
        ("Move to the torch that it asks for, or to a release of the library that accepts yours.",),
        is_about_others=True,
    ),
    Change(
        "A Triton of another release",
        r"cannot import name '\w+' from 'triton\.|No module named 'triton\.|module 'triton\.[\w.]*' has no attribute"
        r"|'(CompiledKernel|JITFunction|KernelMetadata)' (object )?has no attribute"
        r"|\btorch [\w.+]+ (requires|depends on) (pytorch-)?triton",
        "Triton's names change with each release, and each torch brings its own: 3.0 with torch 2.4, 3.1 with 2.5, and "
        "so on to 3.6 with 2.10 and 2.11, 3.7 with 2.12 and 2.13, 3.8 with 2.14, and 3.9 from 2.15.",
        ("If torch's code fails, install its Triton. If a library's does, install a release of it for your Triton.",),
    ),
    Change(
        "A Triton of another release",
        r"must be called with a dataclass type or instance",
        "Up to torch 2.5, Inductor takes a class of Triton's for a dataclass, which it is not from Triton 3.2.",
        ("Install Triton 3.0 for torch 2.4, or 3.1 for torch 2.5.",),
        raised_in="torch/_inductor",
    ),
    Change(
        "A torch that is not installed whole",
        rf"(?<!initialized )module 'torch' has no attribute '{_BASICS}'|cannot import name '{_BASICS}' from 'torch'"
        rf"|No module named 'torch(\.{_BASICS})?'|'torch' is not a package"
        r"|from 'torch' \((unknown location|([^()]{0,500}[/\\])?torch\.py)\)"
        r"|libtorch_(cpu|cuda|global_deps|hip|python|xpu)\.so: undefined symbol: (?!nccl|cu|nv)"
        r"|WinError 12[67].{0,400}\b(torch\W+lib\W+(?!fbgemm)|torch_(cpu|cuda|python)\.dll)",
        "The installation is absent, or its libraries do not fit each other, or a file or folder named torch comes "
        "first.",
        (
            "Look at `python -c 'import torch; print(torch)'` in the program's environment, and install torch again.",
            "If pip is building a package, it hides your torch. Add `--no-build-isolation`.",
        ),
        overrules_names=True,
    ),
    *(
        Change(
            f"{package} is not loaded",
            rf"(module 'torch'|'(Tensor|Parameter)'( object)?) has no attribute '(?-i:(is_)?{device})'"
            rf"|No module named 'torch\.{device}'|at start of device string: {device}\b",
            f"No release of torch has `torch.{device}`. {package} adds the device when it is imported.",
            (
                f"Install the {package} that is built for your torch, and write `import {package}` first.",
                f"On a machine without that device, guard the use with `hasattr(torch, '{device}')`.",
            ),
            names=f"torch.{device}",
            overrules_names=True,
        )
        for device, package in _PLUG_INS.items()
    ),
    Change(
        "A torch whose own files do not fit each other",
        r"(cannot import name '\w+' from|No module named) 'torch(?!\._C\b)(\.[\w.]+)?'(?!; 'torch._C)",
        "The import that fails is torch's own. Files of two releases are mixed, or torch was replaced while the "
        "program or notebook ran, or this build lacks that part.",
        ("Restart the program. If that fails, uninstall torch, delete what is left of it, and install it again.",),
        last_frame=r"-packages/torch/(?!serialization|_weights_only|package/).*\n(.*\n)*?\W*\d*\s*(from|import) ",
    ),
    Change(
        "A torch whose own libraries do not load",
        r"DLL load failed|undefined symbol: _Z|cannot open shared object file",
        "It is the import of torch itself that fails. A library is absent, or one of another release is found first.",
        ("Install torch again with its requirements, and take other copies out of PATH and LD_LIBRARY_PATH.",),
        last_frame=r"(?s)/torch/__init__\.py.*(from torch\._C import|_load_global_deps)",
    ),
    Change(
        "A torch whose own files do not fit each other",
        r"duplicate template name",
        "Inductor has loaded a kernel twice: from a file that an earlier release left, or after an import that failed.",
        ("Restart the program. If that fails, uninstall torch, delete what is left of it, and install it again.",),
    ),
    Change(
        "A circular import",
        r"partially initialized module 'torch",
        "torch was used before its import had finished, on any release. Often a file of yours has the name of a module "
        "that torch imports, such as `profile.py`, or an earlier import of torch failed.",
        ("Look in the traceback for a file that is not torch's below one that is, and rename it.",),
    ),
    Change(
        "A CUDA extension on Windows includes compiled_autograd.h",
        r"compiled_autograd\.h.{0,40}(C2872|'std':? ambiguous)|C2872.{0,60}compiled_autograd\.h",
        "The header has code that Visual C++ refuses under nvcc. From torch 2.9 it is left out only if `USE_CUDA` "
        "is defined.",
        ("Add `-DUSE_CUDA` to nvcc's flags, or include `torch/types.h` in place of `torch/extension.h` in .cu files.",),
        since="2.9",
    ),
    Change(
        "torch's CMake files need nvToolsExt",
        r"CUDA::nvToolsExt.{0,200}not found|torch::nvtoolsext' contains|Failed to find nvToolsExt",
        "They link the old NVTX library, which CUDA 12.9 no longer has, and some earlier toolkits leave out.",
        ("Or pass `-DUSE_SYSTEM_NVTX=ON` to CMake on torch 2.7, or build with a CUDA that has the library.",),
        releases="2.4-2.7",
    ),
    Change(
        "An extension that was compiled for another torch",
        r"Fatal Python error: (Aborted|Segmentation fault).{0,400}torch/_ops\.py', line \d+ in load_library",
        "The process dies as a compiled library is loaded. That is reported of torchao's build for torch 2.8 under "
        "torch 2.9.",
        ("Install the build of the package in the next frame that was made for this torch.",),
    ),
]
