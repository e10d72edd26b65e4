"""Each probe reports its part of a `Host`."""

from __future__ import annotations

import platform
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.core.errors import EngineError
from orchestrator.engine.child.adapter import Adapter
from orchestrator.engine.child.backends import open_gpu
from orchestrator.engine.child.channel import Channel
from orchestrator.engine.child.gpu import NoGpuError
from orchestrator.engine.child.locks import gpu_lock
from orchestrator.engine.child.trial import try_gpu
from orchestrator.engine.driver import installed_driver
from orchestrator.engine.machine import switches
from orchestrator.engine.protocol import MODULES, NO_MEMORY, TITLES, UNFINISHED_TRIAL

if TYPE_CHECKING:
    from orchestrator.engine.jobs import ProbeJob

_JETSON = Path("/etc/nv_tegra_release")


def probe_gpu(_: ProbeJob, channel: Channel) -> None:
    channel.phase("looking for a GPU")
    driver = installed_driver()
    system = dict(platform=f"{sys.platform}-{platform.machine().lower()}", switches=switches())
    try:
        gpu = open_gpu()
    except NoGpuError as error:
        # Without a driver, or with every GPU hidden, that is no fault.
        hidden = any(word in error.message for word in ("NO_DEVICE", "NoDevice", "no CUDA-capable device"))
        driver = driver or ("of this Jetson" if _JETSON.exists() else None)  # JetPack 5's states no version.
        problems = [f"CUDA does not work with driver {driver}: {error.message}"] if driver and not hidden else []
        channel.result(dict(system, problems=problems))
        return
    problems = [] if find_spec("numpy") else [f"NumPy is not installed for {sys.executable}, so no engine can run."]
    cuda = f"CUDA {gpu.cuda_version // 1000}.{gpu.cuda_version % 1000 // 10}"
    device = dict(name=gpu.name, capability=gpu.capability, driver=driver or cuda, memory_bytes=gpu.memory_bytes)
    channel.result(dict(system, device=device, cuda=gpu.backend, problems=problems))


def probe_runtime(job: ProbeJob, channel: Channel) -> None:
    assert job.runtime
    kind, title = job.runtime, TITLES[job.runtime]
    spec = find_spec(MODULES[job.runtime])
    if spec is None or spec.origin is None:  # The latter is a mere folder of that name.
        channel.result({})
        return
    channel.phase(f"importing {title}")
    try:
        adapter = Adapter(job.runtime, channel)
    except (ImportError, OSError) as error:
        absent = isinstance(error, ModuleNotFoundError) and error.name == MODULES[job.runtime]
        channel.result(dict(problems=[] if absent else [f"{title} is installed but cannot be imported: {error}"]))
        return

    def report(refusal: str | None, *, passing: bool) -> None:
        runtime = dict(kind=kind, version=adapter.version, refusal=refusal)
        channel.result(dict(runtimes=[runtime], problems=[f"{adapter.title}: {refusal}"] if passing else []))

    if not job.with_gpu:
        report(None, passing=False)
        return
    report(UNFINISHED_TRIAL, passing=True)  # Stands if nothing follows.
    refusal = _refusal(adapter, channel)
    report(refusal, passing=bool(refusal and (NO_MEMORY.search(refusal) or "navailable" in refusal)))


def _refusal(adapter: Adapter, channel: Channel) -> str | None:
    try:
        gpu = open_gpu()
        with gpu_lock(gpu, channel, exclusive=False):
            channel.phase("building a test engine")
            gpu.activate()
            return try_gpu(adapter, gpu)[1]
    except EngineError as error:
        return f"the GPU is unavailable: {error.message}"
