"""What is cheap to learn of the machine that this runs on, which may be a device."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

_PACKAGES = ("tensorrt", "cuda", "pycuda", "nvidia_cuda_runtime")
_SWITCHES = ("NVIDIA_TF32_OVERRIDE", "__LUNOWUD")
"""The second holds options of Myelin, the compiler inside TensorRT."""
_VARIABLES = ("CUDA_", "NVIDIA_", "LD_LIBRARY_PATH", "LD_PRELOAD", "TRT_RECIPE_CUDA", *_SWITCHES)
_KERNEL_FILES = ("/proc/sys/kernel/random/boot_id", "/proc/sys/kernel/hostname", "/proc/driver/nvidia/version")
_SYSTEM_FILES = ("/etc/ld.so.cache", "C:/Windows/System32/nvcuda.dll")
_MEMORY_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_BYTES_A_PASS, _MOST_PASSES = 16 * 2**30, 4


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def memory_bytes() -> int | None:
    """Within a container's limit. None where the system does not say."""
    sizes = []
    with suppress(AttributeError, ValueError, OSError):
        sizes.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for name in _MEMORY_LIMITS:
        with suppress(ValueError, OSError):
            sizes.append(int(Path(name).read_text()))
    return min(sizes, default=None)


def variables() -> list[tuple[str, str]]:
    """Those that decide which GPU and which libraries a child finds."""
    return sorted(pair for pair in os.environ.items() if pair[0].startswith(_VARIABLES))


def switches() -> dict[str, str]:
    """The variables that change what TensorRT builds, or how it runs an engine."""
    return {name: os.environ[name] for name in _SWITCHES if name in os.environ}


def state(imports: Sequence[str]) -> Iterator[object]:
    """Everything that changes with the GPU, its driver, or the packages in `imports` that reach it."""
    for name in _KERNEL_FILES:
        with suppress(OSError):
            yield Path(name).read_bytes()
    yield _entries("/dev", ("nvidia", "dxg"))
    yield [stamp(name) for name in _SYSTEM_FILES]
    for folder in os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep):
        yield [stamp(library) for library in _entries(folder, ("libnvinfer", "libtensorrt", "libcuda"))]
    for folder in imports:
        for package in _entries(folder, _PACKAGES):
            files = [] if package.endswith("-info") else _entries(package, ("",)) or [package]
            yield package, [stamp(file) for file in files if not file.endswith("__pycache__")]


def _entries(folder: str, prefixes: tuple[str, ...]) -> list[str]:
    try:
        with os.scandir(folder) as entries:
            return sorted(entry.path for entry in entries if entry.name.startswith(prefixes))
    except OSError:
        return []


def stamp(name: str) -> object:
    path = Path(name)
    try:
        stat = path.stat()
    except OSError:
        return None
    # A folder's times change when Python first compiles what is in it.
    return name if path.is_dir() else (name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)


def passes_at_once() -> int:
    """Of a model over samples, where one pass leaves cores idle. Each needs memory of its own."""
    return max(min(cores() // 4, (memory_bytes() or 0) // _BYTES_A_PASS, _MOST_PASSES), 1)
