"""What this machine offers, remembered for as long as nothing that decides it changes. Imports nothing slow."""

import hashlib
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from orchestrator.core.host import Host
from orchestrator.engine.search_path import search_path

RTX_TARGETS = frozenset({"7.5", "8.0", "8.6", "8.9", "12.0", "12.1"})
"""The capabilities that TensorRT-RTX can be asked for by name. For any other it builds only on that GPU."""

_PACKAGES = ("tensorrt", "cuda", "pycuda", "nvidia_cuda_runtime")
_VARIABLES = ("CUDA_", "NVIDIA_", "LD_LIBRARY_PATH", "LD_PRELOAD", "TRT_RECIPE_CUDA")
_KERNEL_FILES = ("/proc/sys/kernel/random/boot_id", "/proc/sys/kernel/hostname", "/proc/driver/nvidia/version")
_SYSTEM_FILES = ("/etc/ld.so.cache", "C:/Windows/System32/nvcuda.dll")


def probe_host(memo_dir: Path | None = None) -> Host:
    """A machine with problems is asked again each time, since they may pass."""
    setting = _digest(
        sys.executable, search_path(), sorted(v for v in os.environ.items() if v[0].startswith(_VARIABLES))
    )
    state = _digest(setting, list(_state()))
    memo = memo_dir / f"host-{setting[:16]}" if memo_dir else None
    if memo and (host := _recall(memo, state)):
        return host
    from orchestrator.engine.probe import probe

    host = probe()
    if memo and not host.problems:
        _remember(memo, state, host)
    return host


def _recall(memo: Path, state: str) -> Host | None:
    try:
        seal, _, body = memo.read_bytes().partition(b"\n")
    except OSError:
        return None
    return Host.model_validate_json(body) if seal == _digest(state, body).encode() else None


def _remember(memo: Path, state: str, host: Host) -> None:
    """The seal makes a stale, torn or damaged memo a miss, so it can be written in place."""
    body = host.model_dump_json().encode()
    with suppress(OSError):
        memo.parent.mkdir(parents=True, exist_ok=True)
        memo.write_bytes(_digest(state, body).encode() + b"\n" + body)


def _state() -> Iterator[object]:
    """Everything cheap to read that changes with the GPU, its driver, or the packages that reach it."""
    for name in _KERNEL_FILES:
        with suppress(OSError):
            yield Path(name).read_bytes()
    yield _entries("/dev", ("nvidia", "dxg"))
    yield [_stamp(name) for name in (*_SYSTEM_FILES, __file__, str(Path(__file__).parent / "child" / "probe.py"))]
    for folder in os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep):
        yield [_stamp(library) for library in _entries(folder, ("libnvinfer", "libtensorrt", "libcuda"))]
    for folder in search_path():
        for package in _entries(folder, _PACKAGES):
            files = [] if package.endswith("-info") else _entries(package, ("",)) or [package]
            yield package, [_stamp(file) for file in files if not file.endswith("__pycache__")]


def _entries(folder: str, prefixes: tuple[str, ...]) -> list[str]:
    try:
        with os.scandir(folder) as entries:
            return sorted(entry.path for entry in entries if entry.name.startswith(prefixes))
    except OSError:
        return []


def _stamp(name: str) -> object:
    path = Path(name)
    try:
        stat = path.stat()
    except OSError:
        return None
    # A folder's times change when Python first compiles what is in it.
    return name if path.is_dir() else (name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()
