"""Each test gets a cluster of two nodes, with Slurm's command names first on the PATH."""

import os
import subprocess
import tempfile
import time
from pathlib import Path

import pytest


class Cluster:
    def run(self, *command):
        return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()

    def history(self, fields, *options):
        """One row for each job."""
        return [row.split("|") for row in self.run("sacct", "-nXP", "-o", fields, *options).splitlines()]

    def wait_until(self, condition):
        deadline = time.monotonic() + 120
        while not condition():
            assert time.monotonic() < deadline, self.run("sacct")
            time.sleep(0.2)


@pytest.fixture
def cluster(monkeypatch):
    crane = os.environ["CRANE"]
    with tempfile.TemporaryDirectory(prefix="crane-clients-") as directory:
        home, state = Path(directory, "home"), Path(directory, "cluster")
        home.mkdir()
        monkeypatch.chdir(home)
        monkeypatch.setenv("HOME", str(home))
        monkeypatch.setenv("TMPDIR", str(home))
        monkeypatch.setattr(tempfile, "tempdir", str(home))
        monkeypatch.setenv("CRANE_CONF", str(state / "config.yaml"))
        monkeypatch.setenv("PATH", str(state / "bin"), prepend=os.pathsep)
        # Jobs import the tests' functions.
        monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent))
        nodes = "Nodes=[{name: 'n[1-2]', cpu: 4, memory: 16G}]"
        subprocess.run([crane, "up", "--dir", state, "--set", nodes, "--set", "KillWait=2"], check=True)
        try:
            yield Cluster()
        finally:
            # pytest shows this only after a failure.
            subprocess.run("sacct; find . -name '*.err' -o -name '*.log' | xargs -r tail -v", shell=True, check=False)
            subprocess.run([crane, "down", "--dir", state], check=True)
