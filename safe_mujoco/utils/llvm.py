"""A workaround for the conflict between the LLVM symbols of Triton and Mesa."""

import ctypes
import functools
import importlib.util
import os
import sys
from pathlib import Path


@functools.cache
def preload_triton_library() -> None:
    """Load Triton's shared library, if it is installed, without importing Triton or torch.

    Mesa exports its LLVM symbols to the whole process. If Triton is loaded afterwards, as torch's
    CUDA build does on creating an optimizer, it binds to those symbols and segfaults. Call this
    before creating an OpenGL context. Where Mesa is already loaded, `RTLD_DEEPBIND` makes Triton
    bind to its own symbols.
    """
    if sys.platform != "linux" or "triton" in sys.modules:
        return
    if (spec := importlib.util.find_spec("triton")) is None or spec.origin is None:
        return
    is_llvm_loaded = hasattr(ctypes.CDLL(None), "LLVMContextCreate")
    for library_path in Path(spec.origin).parent.glob("_C/libtriton*.so"):
        ctypes.CDLL(str(library_path), os.RTLD_DEEPBIND if is_llvm_loaded else os.RTLD_LOCAL)
