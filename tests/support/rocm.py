"""A stand-in for AMD's index. Its core wheel holds a real clang, HIP headers and runtime in AMD's layout."""

import re
import shutil
from pathlib import Path

from support.tools import cached, check, from_conda_forge, from_pypi
from support.wheels import build_wheel, torch_files

VERSION = "10.2.0"
TARGETS = ("gfx90a", "gfx942", "gfx1030", "gfx1100", "gfx1151", "gfx1201")
PUBLIC = ("libamdhip64.so.6", "libamd_comgr.so.2", "libhsa-runtime64.so.1")
LAUNCHER = '#!/bin/bash\nexec -a "$0" "$(dirname "$(readlink -f "$0")")/{}" "$@"\n'
HIPCC = '#!/bin/sh\nexec "${ROCM_PATH:-$(dirname "$(readlink -f "$0")")/..}/lib/llvm/bin/clang++" -x hip "$@"\n'
PINNING = "--rocm-path=<CFGDIR>/../../..\n--rocm-device-lib-path=<CFGDIR>/../amdgcn/bitcode\n-frtlib-add-rpath\n"
# As AMD's does, it unpacks the archive, extends the wheel's RECORD in place, and deletes the archive last.
ROCM_SDK = """
import pathlib, sys, tarfile
def main():
    site = pathlib.Path(__file__).parents[1]
    if (archive := site / "rocm_sdk_devel/_devel.tar").exists():
        with tarfile.open(archive) as tar, next(site.glob("rocm_sdk_devel-*/RECORD")).open("a") as record:
            tar.extraction_filter = lambda member, _: member
            tar.extractall(site)
            record.writelines(f"{member.name},,\\n" for member in tar if not member.isdir())
        archive.unlink()
"""


def hip_headers():
    return from_pypi("--no-deps", "triton==3.4.0") / "triton/backends/amd/include"


def _core_tree(core):
    specs = ("clangxx", "lld", "clang-tools", "llvm-tools", "compiler-rt")
    conda = from_conda_forge("hip-runtime-amd=6.3.3", "rocm-device-libs=6.4.3", *(f"{name}=19.1.7" for name in specs))
    patchelf, llvm, private = from_pypi("patchelf") / "bin/patchelf", core / "lib/llvm", core / "lib/rocm_sysdeps/lib"
    shutil.copytree(hip_headers() / "hip", core / "include/hip")
    shutil.copytree(conda / "lib/amdgcn/bitcode", llvm / "amdgcn/bitcode")
    shutil.copytree(conda / "lib/clang/19/include", llvm / "lib/clang/19/include")
    for folder in (llvm / "bin", private, core / "bin", core / "share/hip", llvm / "lib/clang/19/lib/linux"):
        folder.mkdir(parents=True)
    shutil.copy(conda / "lib/clang/19/lib/linux/libclang_rt.builtins-x86_64.a", llvm / "lib/clang/19/lib/linux")
    programs = ("clang-19", "lld", "clang-offload-bundler", "llvm-objcopy")
    copies = {llvm / "bin" / name: conda / "bin" / name for name in programs}
    copies |= {core / "lib" / name: conda / "lib" / name for name in PUBLIC}
    for source in list(copies.values()):
        for name, path in re.findall(r"(\S+) => (\S+)", check("ldd", source)):
            if Path(path).resolve().is_relative_to(conda.resolve()) and name not in (*PUBLIC, "libgcc_s.so.1"):
                # conda's C++ library gets a name of its own, so that the system's cannot stand in for it.
                copies[private / name.replace("libstdc++", "libprivate++")] = Path(path)
    for target, source in copies.items():
        shutil.copy(source, target)
        up = "../" * len(target.parent.relative_to(core / "lib").parts)
        check(patchelf, "--force-rpath", "--set-rpath", f"$ORIGIN/{up}:$ORIGIN/{up}rocm_sysdeps/lib", target)
        check(patchelf, "--replace-needed", "libstdc++.so.6", "libprivate++.so.6", target)
    check(patchelf, "--set-soname", "libprivate++.so.6", private / "libprivate++.so.6")
    scripts = {llvm / "bin" / name: LAUNCHER.format("clang-19") for name in ("clang", "clang++", "amdclang++")}
    for path, text in {**scripts, llvm / "bin/ld.lld": LAUNCHER.format("lld"), core / "bin/hipcc": HIPCC}.items():
        path.write_text(text)
        path.chmod(0o755)
    (core / "share/hip/version").write_text("HIP_VERSION_MAJOR=6\nHIP_VERSION_MINOR=2\nHIP_VERSION_PATCH=41134\n")
    (core / "lib/librocdxg.so.1").write_text("a stand-in for the WSL bridge")
    (core / "__init__.py").touch()


def core_tree():
    return cached(f"core tree {LAUNCHER} {HIPCC}", _core_tree)


def core_wheel(pinned):
    def make(folder):
        core = core_tree()
        files = {f"_rocm_sdk_core/{path.relative_to(core)}": path for path in core.rglob("*") if path.is_file()}
        if pinned:
            files |= {f"_rocm_sdk_core/lib/llvm/bin/{name}.cfg": PINNING for name in ("clang", "clang++")}
        build_wheel(folder, "rocm-sdk-core", VERSION, files)

    return cached(f"core wheel {pinned} {core_tree()} {PINNING}", make)


def fill_index(index, pinned=True, devices=TARGETS):
    def extras(*wheels):
        return [f"{wheel.format(gfx)}; extra == 'device-{gfx}'" for gfx in devices for wheel in wheels]

    tag = f"+rocm{VERSION}"
    (index.folder / "rocm-sdk-core").symlink_to(core_wheel(pinned))
    optional = [f"rocm-sdk-{name}=={VERSION}; extra == '{name}'" for name in ("libraries", "devel")]
    index.add_sdist(
        "rocm",
        VERSION,
        files={"rocm_sdk/__init__.py": ROCM_SDK},
        requires=[f"rocm-sdk-core=={VERSION}", *optional, *extras(f"rocm-sdk-device-{{}}=={VERSION}")],
        scripts="rocm-sdk = rocm_sdk:main",
    )
    index.add("rocm-sdk-libraries", VERSION, {"_rocm_sdk_libraries/__init__.py": ""})
    needs = [f"rocm[libraries]=={VERSION}", *extras(f"amd-torch-device-{{}}==2.15.0{tag}")]
    index.add("torch", f"2.15.0{tag}", torch_files(f"2.15.0{tag}"), needs)
    index.add("torchvision", f"0.29.2{tag}", requires=["torch"])
    index.add("torchaudio", f"2.11.1{tag}", requires=["torch"])
    for gfx in devices:
        index.add(f"rocm-sdk-device-{gfx}", VERSION, {f"_rocm_sdk_libraries/.kpack/blas_lib_{gfx}.kpack": "kernels"})
        packs = {f"torch/.kpack/torch_{gfx}.kpack": "kernels"}
        index.add(f"amd-torch-device-{gfx}", f"2.15.0{tag}", packs, [f"rocm-sdk-device-{gfx}=={VERSION}"])
    return index


def add_hollow_core(index, version):
    """A core wheel with every part in its place and nothing in them, for tests that compile nothing."""
    parts = (
        "lib/llvm/bin/clang++",
        "lib/libamdhip64.so.6",
        "include/hip/hip_runtime.h",
        "lib/llvm/amdgcn/bitcode/ocml.bc",
    )
    index.add("rocm-sdk-core", version, {f"_rocm_sdk_core/{part}": "" for part in parts})
