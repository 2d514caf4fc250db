"""What the jobs of test_submitit.py run. It is a separate module so that they need not import pytest."""

import os
import time
from pathlib import Path

import submitit


class Training:
    """Works until it is warned, and finishes once it has been resumed."""

    def __init__(self):
        self.epochs = 0

    def __call__(self, resumed=False):
        while not resumed:
            self.epochs += 1
            time.sleep(0.1)
        return self.epochs, os.environ["SLURM_RESTART_COUNT"]

    def checkpoint(self):
        return submitit.helpers.DelayedSubmission(self, resumed=True)


def square(number):
    return number * number, submitit.JobEnvironment().array_task_id


def place():
    job = submitit.JobEnvironment()
    return job.global_rank, job.local_rank, job.node, job.num_tasks, job.hostnames


def idle():
    Path("started").touch()
    time.sleep(600)
