"""A real Ray cluster on loopback. `with ray_cluster() as cluster:` starts two nodes and sets `RAY_ADDRESS`.

Ray reaches for other hosts unless told not to. These are all the ways found in the source and a trace of Ray 2.61:

- To learn its own address it connects a socket to a public DNS server, even when given 127.0.0.1. It does not in its
  single-machine mode, the default on macOS and Windows. Ray reads that setting on import.
- With usage stats and the dashboard off, the head still asks three cloud metadata services where it runs. It does not
  where `~/ray_bootstrap_config.yaml` exists.
- It also still reports that usage stats are off. It cannot where the URL for reports is empty.
- A node with TPU devices asks Google's metadata service about them. It does not where it is said to have none.
"""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import psutil
import pytest

LOOPBACK_ONLY = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",
    "RAY_AUTH_MODE": "disabled",
}
NODE = {"node_ip_address": "127.0.0.1", "num_cpus": 1, "num_gpus": None, "dashboard_agent_listen_port": 0}
HEAD = {
    "include_dashboard": False,
    "include_log_monitor": False,
    "no_monitor": True,
    # By default a killed node counts as alive for some twenty seconds.
    "_system_config": {"health_check_initial_delay_ms": 0, "health_check_period_ms": 300},
}


class Cluster:
    """Node 0 is the head, which runs attach to. Jobs go to the others first. Each node has its own home folder."""

    def __init__(self, folder: Path) -> None:
        import ray.cluster_utils

        assert not ray._private.ray_constants.ENABLE_RAY_CLUSTER, "Ray was imported too early and would leave loopback"
        self.folder = folder
        self.nodes = []
        self._ray = ray.cluster_utils.Cluster(enable_token_auth=False)

    @property
    def env(self) -> dict[str, str]:
        """What a run needs in its environment."""
        return {**LOOPBACK_ONLY, "RAY_ADDRESS": self._ray.address}

    def home(self, index: int) -> Path:
        return self.folder / f"node{index}"

    def add_node(self, **env: str) -> int:
        index = len(self.nodes)
        home = self.home(index)
        home.mkdir()
        (home / "ray_bootstrap_config.yaml").write_text("{}\n")
        own = {"HOME": str(home), "XDG_CACHE_HOME": str(home / ".cache"), "PYTHONPATH": str(Path(__file__).parents[1])}
        with mock.patch.dict(os.environ, own | env):
            self.nodes.append(self._ray.add_node(**NODE, resources={"TPU": 0}, **({} if index else HEAD)))
        return index

    def processes(self, index: int) -> list[psutil.Process]:
        """A node's daemons, its workers and their children, such as a builder."""
        started = [info.process for infos in self.nodes[index].all_processes.values() for info in infos]
        daemons = [psutil.Process(process.pid) for process in started if process.poll() is None]
        return [*daemons, *(child for daemon in daemons for child in daemon.children(recursive=True))]

    def kill_node(self, index: int) -> None:
        for process in self.processes(index):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.nodes[index].kill_all_processes(check_alive=False, wait=True)

    def stop(self) -> None:
        sys.modules["ray"].shutdown()
        self._ray.global_state.disconnect()
        for index in reversed(range(len(self.nodes))):
            self.kill_node(index)
        self._ray.shutdown()


@contextmanager
def ray_cluster(nodes: int = 2) -> Iterator[Cluster]:
    """Do not import Ray before entering this."""
    if find_spec("ray") is None:
        pytest.skip("Ray is not installed")
    # Not under pytest's folder, where the paths of Ray's sockets would be too long.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, pytest.MonkeyPatch.context() as patch:
        for name, value in {**LOOPBACK_ONLY, "RAY_TMPDIR": folder}.items():
            patch.setenv(name, value)
        cluster = Cluster(Path(folder))
        try:
            for _ in range(nodes):
                cluster.add_node()
            patch.setenv("RAY_ADDRESS", cluster.env["RAY_ADDRESS"])
            yield cluster
        finally:
            cluster.stop()
