"""Benchmarks against peer libraries: `python -m benchmarks.NAME`.

Importing this package selects the peers' fastest BLAS kernels, so it must precede NumPy and FAISS.
"""

import os
import sys
from pathlib import Path

if "pytest" not in sys.modules:
    _cpuinfo_path = Path("/proc/cpuinfo")
    _cpu_flags = _cpuinfo_path.read_text().split() if _cpuinfo_path.exists() else []
    # The OpenBLAS in FAISS's wheel does not recognize recent CPUs and runs at quarter speed.
    if "avx512vl" in _cpu_flags and os.environ.get("NTNINDEX_ISA") != "avx2":
        os.environ["OPENBLAS_CORETYPE"] = "SkylakeX"
    elif "avx2" in _cpu_flags:
        os.environ["OPENBLAS_CORETYPE"] = "Haswell"
    os.environ.pop("OPENBLAS_L2_SIZE", None)
    if os.environ.get("NTNINDEX_ISA") == "avx2":
        os.environ["FAISS_OPT_LEVEL"] = "avx2"
        os.environ["FAISS_SIMD_LEVEL"] = "AVX2"
        os.environ["OPENCV_CPU_DISABLE"] = "AVX512-SKX"
