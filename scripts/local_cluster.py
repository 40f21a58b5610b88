"""Real Ray nodes on 127.0.0.1, for tests and benchmarks. They listen on loopback and contact no other host.

    with LocalCluster() as cluster:
        cluster.add(cpus=1)   # the head
        cluster.add(cpus=1)
        ...                   # a driver needs `cluster.address` and `cluster.variables`

A process of its own keeps the nodes, since Ray reads its variables once, as it is imported.
"""

import json
import os
import secrets
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Self

import psutil

Node = list[psutil.Process]  # its services; the workers are their children


class LocalCluster:
    def __init__(self) -> None:
        self._home = tempfile.TemporaryDirectory(prefix="ray")  # short, as the paths of Ray's sockets must be
        self.folder = Path(self._home.name)
        # Without this file the head asks the clouds' metadata addresses where it is, even with statistics off.
        (self.folder / "ray_bootstrap_config.yaml").write_text("{}")
        self.variables = {
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "",  # or the head reports, once, that statistics are off
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, this keeps Ray to loopback
            "RAY_AUTH_MODE": "token",  # other users of the machine can reach the ports
            "RAY_AUTH_TOKEN": secrets.token_hex(),
            "RAY_TMPDIR": str(self.folder),
        }
        self.address = ""
        self.nodes: list[Node] = []
        with (self.folder / "keeper.txt").open("w") as errors:
            self._keeper = subprocess.Popen(
                [sys.executable, "-I", __file__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                env={**os.environ, **self.variables, "HOME": str(self.folder), "TMPDIR": str(self.folder)},
                cwd=self.folder,
                text=True,
                start_new_session=True,
            )

    def add(self, cpus: int = 1, gpus: int = 0, **variables: str) -> Node:
        """Start a node, with these variables besides. The first is the head. GPUs are only counted, not used."""
        print(json.dumps([cpus, gpus, variables]), file=self._keeper.stdin, flush=True)
        assert self._keeper.stdout
        if not (line := self._keeper.stdout.readline()):
            raise RuntimeError(f"a Ray node did not start:\n{(self.folder / 'keeper.txt').read_text()}")
        self.address, services = json.loads(line)
        self.nodes.append([psutil.Process(pid) for pid in services])
        return self.nodes[-1]

    def processes(self, *nodes: Node) -> list[psutil.Process]:
        """All that run on these nodes, or on any."""
        found = []
        for service in (service for node in nodes or self.nodes for service in node):
            with suppress(psutil.NoSuchProcess):
                found += [service, *service.children(recursive=True)]
        return found

    def workers(self, *nodes: Node, kind: str = "") -> list[psutil.Process]:
        """Puppeteer's actors. `kind` is Worker or Grader."""
        found = []
        for process in self.processes(*nodes):
            with suppress(psutil.Error):
                found += [process] if "".join(process.cmdline()).startswith(f"ray::Puppeteer{kind}") else []
        return found

    def kill(self, *nodes: Node) -> None:
        """As a power cut would. `ray stop` is no use here: it stops every cluster on the machine."""
        for process in self.processes(*nodes):
            with suppress(psutil.NoSuchProcess):
                process.kill()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        self._keeper.communicate()
        self._home.cleanup()


def _keep() -> None:
    """Start a node for each line of input. Those that are left end with the input."""
    from ray.cluster_utils import Cluster

    cluster, usual = Cluster(), dict(os.environ)
    for line in sys.stdin:
        cpus, gpus, variables = json.loads(line)
        os.environ.clear()
        os.environ.update(usual | variables)
        node = cluster.add_node(num_cpus=cpus, num_gpus=gpus, node_ip_address="127.0.0.1", include_dashboard=False)
        services = [info.process.pid for kind, (info,) in node.all_processes.items() if kind != "reaper"]
        print(json.dumps([cluster.address, services]), flush=True)


if __name__ == "__main__":
    _keep()
