"""Builds the C core. pip runs this through pyproject.toml; as a script it builds in place."""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cffi import FFI
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

SOURCE_DIRECTORY = Path("c_src")
MODULE_NAME = "ntnindex._native._core"

# Without contraction into FMA, floats round the same way on every instruction set.
GCC_FLAGS = ["-std=c11", "-O3", "-g0", "-ffp-contract=off", "-fno-math-errno", "-fno-wrapv"]
# GCC for Windows aligns the stack to 16 bytes, but spills AVX registers with aligned moves.
MINGW_FLAGS = [*GCC_FLAGS, "-Wa,-muse-unaligned-vector-move"]
# The portable kernels call libgcc, whose DLL is not on Python's search path.
MINGW_LINK_FLAGS = ["-static-libgcc"]
# /GL- disables link-time code generation, which would mix code of different /arch levels.
MSVC_FLAGS = ["/std:c11", "/O2", "/fp:precise", "/utf-8", "/GL-"]
# MSVC has no target attribute, so it selects an instruction set for a whole file.
MSVC_X64_FLAGS = {"avx2.c": ["/arch:AVX2"], "avx512.c": ["/arch:AVX512"]}


def get_compiler_flags(compiler_type: str, platform: str, source: Path) -> list[str]:
    """Return the flags for `source`, given setuptools' compiler type and platform name."""
    if compiler_type == "msvc":
        return MSVC_FLAGS + (MSVC_X64_FLAGS.get(source.name, []) if platform == "win-amd64" else [])
    return MINGW_FLAGS if compiler_type == "mingw32" else GCC_FLAGS


def read_declarations(header: Path) -> str:
    """Return the text of `header` with local includes expanded and other directives removed."""
    text = re.sub(
        r'#include "(.+)"',
        lambda match: read_declarations(header.parent / match[1]),
        header.read_text(encoding="utf-8"),
    )
    return re.sub(r"(?m)^#.*$", "", text)


def write_binding_source(path: Path) -> None:
    """Write the C source of the cffi module to `path`."""
    ffi = FFI()
    ffi.cdef(read_declarations(SOURCE_DIRECTORY / "ntn.h"))
    ffi.set_source(MODULE_NAME, '#include "ntn.h"')
    path.parent.mkdir(parents=True, exist_ok=True)
    ffi.emit_c_code(str(path))


class BuildExtension(build_ext):
    """Compiles each file of the core with its own flags, and links them with the cffi module."""

    def build_extension(self, ext: Extension) -> None:
        binding_source = Path(self.build_temp) / "bindings.c"
        write_binding_source(binding_source)
        ext.sources = [str(binding_source)]
        ext.include_dirs = [str(SOURCE_DIRECTORY)]
        ext.extra_compile_args = self._get_flags(binding_source)
        first_source, *other_sources = sorted(SOURCE_DIRECTORY.rglob("*.c"))
        ext.extra_objects = [self._compile(first_source)]  # MSVC initializes itself on first use
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            ext.extra_objects += pool.map(self._compile, other_sources)
        ext.depends = ext.extra_objects
        ext.libraries = ["m"] if self.compiler.compiler_type == "unix" else []
        ext.extra_link_args = MINGW_LINK_FLAGS if self.compiler.compiler_type == "mingw32" else []
        super().build_extension(ext)

    def _compile(self, source: Path) -> str:
        flags = self._get_flags(source)
        (object_path,) = self.compiler.compile(
            [str(source)], output_dir=self.build_temp, extra_postargs=flags
        )
        return str(object_path)

    def _get_flags(self, source: Path) -> list[str]:
        flags = get_compiler_flags(self.compiler.compiler_type, self.plat_name, source)
        return flags + os.environ.get("NTNINDEX_CFLAGS", "").split()


if __name__ == "__main__":
    setup(script_args=["--quiet", "build_ext", "--inplace"])
