"""A real Ray cluster on loopback. `with ray_cluster() as cluster:` starts two nodes and sets `RAY_ADDRESS`.

Ray reaches for other hosts unless told not to (read in the source of Ray 2.61):

- To learn its own address it connects a socket to a public DNS server, even when given 127.0.0.1. It does not where
  clusters are disabled, which in fact only keeps every node on loopback. Ray reads that setting on import.
- The head asks three cloud metadata services where it runs, even with usage stats and the dashboard off. It does not
  where `~/ray_bootstrap_config.yaml` exists.
- A node with TPU devices asks Google's metadata service about them. It does not where it is said to have none.
"""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

import psutil
import pytest

LOOPBACK_ONLY = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_MODE": "disabled",
}
NODE_OPTIONS = [
    "--block",
    "--disable-usage-stats",
    "--node-ip-address=127.0.0.1",
    "--num-cpus=1",
    '--resources={"TPU": 0}',
    "--object-store-memory=100000000",
    "--min-worker-port=0",
    "--max-worker-port=0",
    "--dashboard-agent-listen-port=0",
]
HEAD_OPTIONS = [
    "--head",
    "--include-dashboard=false",
    "--no-monitor",
    # By default a killed node counts as alive for some twenty seconds.
    '--system-config={"health_check_initial_delay_ms": 0, "health_check_period_ms": 300}',
]
START_SECONDS = 120


class Cluster:
    """`nodes[0]` is the head, which runs attach to. Each node has its own home folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        with socket.socket() as free:
            free.bind(("127.0.0.1", 0))
            self.port = free.getsockname()[1]
        self.address = f"127.0.0.1:{self.port}"
        self.env = {**LOOPBACK_ONLY, "RAY_ADDRESS": self.address}
        """What a run needs in its environment."""
        self.nodes: list[subprocess.Popen] = []

    def home(self, index: int) -> Path:
        return self.folder / f"node{index}"

    def add_node(self, **env: str) -> int:
        index = len(self.nodes)
        home = self.home(index)
        home.mkdir()
        (home / "ray_bootstrap_config.yaml").write_text("{}\n")
        head = [*HEAD_OPTIONS, f"--port={self.port}", f"--temp-dir={self.folder}"]
        role = [f"--address={self.address}"] if index else head
        env = {
            **os.environ,
            **self.env,
            "HOME": str(home),
            "XDG_CACHE_HOME": str(home / ".cache"),
            "PYTHONPATH": str(Path(__file__).parents[1]),
            "PYTHONUNBUFFERED": "1",
            **env,
        }
        log = home / "start.log"
        with log.open("w") as output:
            command = [sys.executable, "-m", "ray.scripts.scripts", "start", *NODE_OPTIONS, *role]
            self.nodes.append(subprocess.Popen(command, env=env, cwd=home, stdout=output, stderr=output))
        deadline = time.monotonic() + START_SECONDS
        while "will now block" not in log.read_text():
            assert self.nodes[index].poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.05)
        return index

    def processes(self, index: int) -> list[psutil.Process]:
        """A node's daemons, its workers and their children, such as a builder."""
        if self.nodes[index].poll() is not None:
            return []
        first = psutil.Process(self.nodes[index].pid)
        return [first, *first.children(recursive=True)]

    def kill_node(self, index: int) -> None:
        for process in self.processes(index):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.nodes[index].wait()


@contextmanager
def ray_cluster(nodes: int = 2) -> Iterator[Cluster]:
    """Do not import Ray before entering this."""
    if find_spec("ray") is None:
        pytest.skip("Ray is not installed")
    if "ray" in sys.modules:
        assert not sys.modules["ray"]._private.ray_constants.ENABLE_RAY_CLUSTER, "Ray would leave loopback"
    # Not under pytest's folder, where the paths of Ray's sockets would be too long.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, pytest.MonkeyPatch.context() as patch:
        cluster = Cluster(Path(folder))
        for name, value in cluster.env.items():
            patch.setenv(name, value)
        try:
            for _ in range(nodes):
                cluster.add_node()
            yield cluster
        finally:
            if "ray" in sys.modules:
                sys.modules["ray"].shutdown()
            for index in reversed(range(len(cluster.nodes))):
                cluster.kill_node(index)
