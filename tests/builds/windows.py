"""Compiler command lines that cross-compile the C core for x64 Windows, with build_ffi's flags."""

from pathlib import Path

from build_ffi import get_compiler_flags
from tests.builds import WARNING_FLAGS

MINGW_GCC = "x86_64-w64-mingw32-gcc"
# Threads on Windows have 1 MB of stack by default.
MAX_FRAME_BYTES = 128 << 10


def get_mingw_command(source):
    flags = get_compiler_flags("mingw32", "win-amd64", source)
    # windows.h defines macros such as `near` and `far`, which no identifier may collide with.
    checks = [*WARNING_FLAGS, "-include", "windows.h", f"-Wframe-larger-than={MAX_FRAME_BYTES}"]
    return [MINGW_GCC, *flags, *checks, "-c", source]


def get_clang_cl_command(source):
    """Clang in MSVC mode: it defines _MSC_VER instead of __GNUC__, and uses MSVC's ABI."""
    command = ["clang", "--driver-mode=cl", "--target=x86_64-pc-windows-msvc", "/W4", "/WX"]
    command += get_compiler_flags("msvc", "win-amd64", source)
    command += ["-imsvc", Path(__file__).with_name("msvc_headers"), "/clang:-ffreestanding"]
    command += ["/clang:-fbuiltin", "/GS-", "/Zl"]  # the output is linked with MinGW's runtime
    command += ["/clang:-pedantic-errors", "-Wno-language-extension-token"]  # __forceinline
    command += ["-Wno-unused-function"]  # MSVC does not warn of unused inline functions
    command += ["-Wno-unused-command-line-argument"]  # Clang ignores /GL-
    if source.name == "avx512.c":  # MSVC accepts any intrinsic, whatever /arch is
        command += ["-mavx512vnni", "-mavx512vbmi"]
    return [*command, "/c", "--", source]
