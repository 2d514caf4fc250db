import os

from dask_jobqueue import SLURMCluster
from distributed import Client

# Without an address, dask would look for the one that leads to the internet.
LOOPBACK = {
    "scheduler_options": {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"},
    "worker_extra_args": ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
}


def test_workers_scale_up_compute_and_scale_down(cluster):
    def running():
        return set(cluster.run("squeue", "-h", "-o", "%i").split())

    with (
        SLURMCluster(cores=1, memory="1GB", walltime="00:10:00", log_directory="logs", **LOOPBACK) as workers,
        Client(workers) as client,
    ):
        workers.scale(jobs=2)
        client.wait_for_workers(2, timeout=120)
        assert set(client.run(os.getenv, "SLURM_JOB_ID").values()) == running() == {"1", "2"}
        assert client.submit(sum, client.map(pow, range(100), [2] * 100)).result() == 328350

        workers.scale(jobs=1)
        cluster.wait_until(lambda: len(running()) == 1)
        workers.scale(jobs=0)
        cluster.wait_until(lambda: not running())
