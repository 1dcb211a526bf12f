"""Fast checks that the C core and its build flags suit compilers other than GCC."""

import ctypes
import platform
import re
import shutil
import subprocess
from distutils.ccompiler import CCompiler  # provided by setuptools
from pathlib import Path
from unittest.mock import Mock

import pytest
from setuptools import Distribution, Extension

import build_ffi
from tests.builds import C_SOURCES, ROOT, WARNING_FLAGS
from tests.builds.windows import get_clang_cl_command

pytestmark = pytest.mark.skipif(not shutil.which("gcc"), reason="gcc is not installed")
for_each_source = pytest.mark.parametrize("source", C_SOURCES, ids=lambda path: path.name)

MSVC_MACROS = ["-U__GNUC__", "-U__clang__", "-U__x86_64__", "-U__aarch64__"]
MSVC_MACROS += ["-D_MSC_VER=1930", "-D_M_X64"]
# Valid for GCC and Clang, even in Clang's MSVC mode, but not for every MSVC with /std:c11.
MSVC_INCOMPATIBLE_PATTERNS = {
    "GNU extension": r"__builtin_\w+|__attribute__|__asm__|__typeof__|#pragma (?:GCC|clang)",
    "qualifier in an array parameter": r"\[\s*(?:restrict|static|const)\b",
    "const scalar, which is not a constant expression": r"static const \w+ \w+ =",
    "hexadecimal float": r"\b0x[\da-f.]+p",
    "long, which has 32 bits on Windows": r"\blong\b",
    "name of a Windows macro": r"\b(?:near|far|small|min|max|interface|pascal|IN|OUT|ERROR)\b",
}


def run_compiler(*command, cwd=None):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


@for_each_source
def test_source_is_strict_c11(source):
    flags = ["-std=c11", "-pedantic-errors", "-Wvla", "-Wpointer-arith", *WARNING_FLAGS]
    run_compiler("gcc", *flags, "-fsyntax-only", source)


@for_each_source
def test_msvc_code_path_has_no_incompatible_syntax(source, tmp_path):
    # With empty system headers, the preprocessor's output is the project's own code.
    for name in ("float", "immintrin", "intrin", "math", "stddef", "stdint", "string"):
        (tmp_path / f"{name}.h").touch()
    macros = [*MSVC_MACROS, *(["-D__AVX2__"] if source.name.startswith("avx") else [])]
    code = run_compiler("gcc", "-E", "-P", "-nostdinc", f"-I{tmp_path}", *macros, source)
    if source.stem in ("portable", "avx2", "avx512"):
        assert f"ntn_kernels ntn_{source.stem} =" in code
    for description, pattern in MSVC_INCOMPATIBLE_PATTERNS.items():
        assert not set(re.findall(pattern, code)), description


@pytest.mark.skipif(not shutil.which("clang"), reason="clang is not installed")
@for_each_source
def test_source_compiles_in_msvc_mode(source, tmp_path):
    compiler, *arguments = get_clang_cl_command(source)
    run_compiler(compiler, "/Zs", *arguments, cwd=tmp_path)


def test_sources_are_ascii():
    paths = list((ROOT / "c_src").rglob("*.[ch]"))
    assert paths and [path for path in paths if not path.read_bytes().isascii()] == []


def get_build_flags(compiler_type, platform_name, tmp_path, monkeypatch):
    """Run the build with a mock compiler. Return the flags of each file, and the link options."""
    monkeypatch.chdir(ROOT)
    monkeypatch.delenv("NTNINDEX_CFLAGS", raising=False)
    extension = Extension(build_ffi.MODULE_NAME, [])
    command = build_ffi.BuildExtension(Distribution({"ext_modules": [extension]}))
    command.build_temp = command.build_lib = str(tmp_path)
    command.ensure_finalized()
    command.plat_name = platform_name
    command.compiler = compiler = Mock(CCompiler, compiler_type=compiler_type)
    compiler.compile.side_effect = lambda sources, **_: [f"{source}.o" for source in sources]
    command.build_extension(extension)
    flags = {
        Path(source).name: call.kwargs["extra_postargs"]
        for call in compiler.compile.call_args_list
        for source in call.args[0]
    }
    link_call = compiler.link_shared_object.call_args
    assert {Path(path).stem for path in link_call.args[0]} == set(flags)
    assert set(flags) == {"bindings.c", *(source.name for source in C_SOURCES)}
    return flags, link_call.kwargs


@pytest.mark.parametrize(
    ("platform_name", "expected_arch_flags"),
    [("win-amd64", {"avx2.c": "/arch:AVX2", "avx512.c": "/arch:AVX512"}), ("win-arm64", {})],
)
def test_build_passes_msvc_flags(platform_name, expected_arch_flags, tmp_path, monkeypatch):
    flags, link_options = get_build_flags("msvc", platform_name, tmp_path, monkeypatch)
    for file_flags in flags.values():
        assert {"/std:c11", "/fp:precise", "/utf-8"} <= set(file_flags)
        assert all(flag.startswith("/") for flag in file_flags)
    arch_flags = {name: flag for name in flags for flag in flags[name] if flag.startswith("/arch")}
    assert arch_flags == expected_arch_flags
    assert "m" not in link_options["libraries"]


@pytest.mark.parametrize(
    ("compiler_type", "platform_name"), [("unix", "linux-x86_64"), ("mingw32", "win-amd64")]
)
def test_build_passes_gcc_flags(compiler_type, platform_name, tmp_path, monkeypatch):
    flags, link_options = get_build_flags(compiler_type, platform_name, tmp_path, monkeypatch)
    for file_flags in flags.values():
        assert {"-std=c11", "-ffp-contract=off"} <= set(file_flags)
        assert not any(flag.startswith(("/", "-m")) for flag in file_flags)
        assert ("-Wa,-muse-unaligned-vector-move" in file_flags) == (compiler_type == "mingw32")
    assert ("m" in link_options["libraries"]) == (compiler_type == "unix")
    assert ("-static-libgcc" in link_options["extra_postargs"]) == (compiler_type == "mingw32")


# Replaces <intrin.h> and the kernel tables. GCC's <cpuid.h> is the reference for the feature bits.
MOCK_INTRINSICS = """
#include <cpuid.h>
#include <string.h>
const char *missing_feature = "";
int max_leaf = 7, xcr0 = 0xe7, executed_illegal_xgetbv;
#define BIT(name) (strcmp(missing_feature, #name) ? bit_##name : 0)
static void mock_cpuidex(int *registers, int leaf, int subleaf) {
    memset(registers, 0, 16);
    if (leaf == 0) registers[0] = max_leaf;
    if (leaf == 1) registers[2] = BIT(FMA) | BIT(POPCNT) | BIT(OSXSAVE) | BIT(AVX) | BIT(F16C);
    if (leaf != 7 || subleaf != 0) return;
    registers[1] = BIT(BMI) | BIT(BMI2) | BIT(AVX2) | BIT(AVX512F) | BIT(AVX512DQ) |
                   BIT(AVX512CD) | BIT(AVX512BW) | BIT(AVX512VL);
    registers[2] = BIT(AVX512VBMI) | BIT(AVX512VNNI);
}
#define __cpuidex mock_cpuidex
#define _xgetbv(index) (executed_illegal_xgetbv |= !BIT(OSXSAVE), xcr0)
const ntn_kernels ntn_portable = {"portable"}, ntn_avx2 = {"avx2"}, ntn_avx512 = {"avx512"};
"""
AVX2_FEATURES = ["FMA", "POPCNT", "OSXSAVE", "AVX", "F16C", "BMI", "BMI2", "AVX2"]
AVX512_FEATURES = [f"AVX512{name}" for name in ("F", "DQ", "CD", "BW", "VL", "VBMI", "VNNI")]


@pytest.fixture(scope="module")
def msvc_dispatch(tmp_path_factory):
    """dispatch.c as MSVC preprocesses it, with a mock CPU."""
    directory = tmp_path_factory.mktemp("dispatch")
    (directory / "intrin.h").write_text(MOCK_INTRINSICS)
    (directory / "system.h").write_text("#include <stdint.h>\n#include <string.h>\n#undef __GNUC__")
    flags = ["-shared", "-fPIC", "-I.", "-include", "system.h", "-D_MSC_VER=1930", "-D_M_X64"]
    run_compiler("gcc", *flags, ROOT / "c_src/dispatch.c", "-o", "dispatch.so", cwd=directory)
    library = ctypes.CDLL(directory / "dispatch.so")
    library.ntn_get_supported_kernels.restype = ctypes.POINTER(ctypes.c_char_p)
    return library


@pytest.mark.skipif(platform.machine() != "x86_64", reason="<cpuid.h> requires x86")
@pytest.mark.parametrize(
    ("missing_feature", "max_leaf", "xcr0", "expected"),
    [
        ("", 7, 0xE7, ["avx512", "avx2", "portable"]),
        ("", 7, 0x07, ["avx2", "portable"]),  # the system does not save ZMM registers
        ("", 7, 0x03, ["portable"]),  # nor YMM registers
        ("", 6, 0xE7, ["portable"]),
        *((feature, 7, 0xE7, ["avx2", "portable"]) for feature in AVX512_FEATURES),
        *((feature, 7, 0xE7, ["portable"]) for feature in AVX2_FEATURES),
    ],
)
def test_msvc_dispatch_selects_supported_isas(
    msvc_dispatch, missing_feature, max_leaf, xcr0, expected
):
    feature_name = missing_feature.encode()
    ctypes.c_char_p.in_dll(msvc_dispatch, "missing_feature").value = feature_name
    ctypes.c_int.in_dll(msvc_dispatch, "max_leaf").value = max_leaf
    ctypes.c_int.in_dll(msvc_dispatch, "xcr0").value = xcr0
    tables = [msvc_dispatch.ntn_get_supported_kernels(index) for index in range(4)]
    assert [table[0].decode() for table in tables if table] == expected
    assert not ctypes.c_int.in_dll(msvc_dispatch, "executed_illegal_xgetbv").value
