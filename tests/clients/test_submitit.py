from pathlib import Path

import pytest
import submitit
import submitit_jobs
from submitit.slurm.slurm import SlurmInfoWatcher, SlurmJob


@pytest.fixture
def executor(cluster):
    # submitit caches job states globally, and each cluster's ids start at 1.
    SlurmJob.watcher = SlurmInfoWatcher()
    executor = submitit.AutoExecutor(folder="logs")
    assert executor.cluster == "slurm"
    executor.update_parameters(timeout_min=5, mem_gb=1)
    return executor


def test_a_warned_job_checkpoints_requeues_itself_and_finishes(cluster, executor):
    executor.update_parameters(timeout_min=1, slurm_signal_delay_s=45)
    job = executor.submit(submitit_jobs.Training())
    epochs, restarts = job.result()
    assert epochs > 0
    assert restarts == "1"
    assert job.stdout().count("Starting with") == 2
    assert "Caught signal SIGUSR2" in job.stderr()
    cluster.wait_until(lambda: job.get_info(mode="force")["State"] == "COMPLETED")


def test_an_array_runs_each_of_its_tasks(cluster, executor):
    executor.update_parameters(slurm_array_parallelism=2)
    jobs = executor.map_array(submitit_jobs.square, range(5))
    assert [job.result() for job in jobs] == [(n * n, str(n)) for n in range(5)]
    cluster.wait_until(lambda: {job.get_info(mode="force")["State"] for job in jobs} == {"COMPLETED"})


def test_waiting_tasks_of_an_array_are_seen_as_pending(executor):
    executor.update_parameters(slurm_array_parallelism=2, slurm_additional_parameters={"hold": True})
    jobs = executor.map_array(submitit_jobs.square, range(5))
    assert [job.get_info(mode="force")["State"] for job in jobs] == ["PENDING"] * 5


def test_each_task_of_a_two_node_job_knows_its_place(executor):
    executor.update_parameters(nodes=2, tasks_per_node=2, cpus_per_task=2)
    job = executor.submit(submitit_jobs.place)
    assert job.results() == [(rank, rank % 2, rank // 2, 4, ["n1", "n2"]) for rank in range(4)]


def test_a_cancelled_job_ends_and_is_not_requeued(cluster, executor):
    job = executor.submit(submitit_jobs.idle)
    cluster.wait_until(Path("started").exists)
    job.cancel()
    cluster.wait_until(lambda: cluster.run("squeue", "-h") == "")
    assert job.done(force_check=True)
    assert job.state.startswith("CANCELLED")
    with pytest.raises(submitit.core.utils.UncompletedJobError):
        job.result()
