"""Measurements of whichever scheduler's sbatch, srun and squeue are on PATH.

Each workload takes an empty directory to work in, checks that the work was really done, and returns
its figures by name. The cluster must be idle, and have two nodes with 100 CPUs or more each.
"""

import json
import math
import os
import select
import signal
import statistics
import subprocess
import time
from collections.abc import Callable, Iterable
from pathlib import Path

Figures = dict[str, float]

ARRAY_TASKS = 3000
SEPARATE_JOBS = 1000
SAMPLES = 30
WARNED_JOBS = 200
TIMEOUT_SECONDS = 600
# A shell builtin that appends one byte, so the file's size counts the finished jobs.
TRIVIAL = "echo >>done"
RECORDER = Path(__file__).resolve().parent.parent / "harness/recorder.c"


def output(*words: str | Path) -> str:
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout


def submit(script: Path, *options: str) -> str:
    return output("sbatch", "--parsable", "--output=/dev/null", f"--chdir={script.parent}", *options, script).strip()


def script(work: Path, body: str) -> Path:
    path = work / "job.sh"
    path.write_text(f"#!/bin/sh\n{body}\n")
    return path


def wait_until(condition: Callable[[], object], pause: float = 0.01) -> None:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError("timed out waiting for the jobs")
        time.sleep(pause)


def wait_for_an_empty_queue() -> None:
    wait_until(lambda: not output("squeue", "--noheader", "--format=%i"))


def rate(work: Path, count: int, start: Callable[[], object], finish: Callable[[], None]) -> float:
    """Jobs per second. The scheduler is not queried until every job has written its byte."""
    done = work / "done"
    done.write_text("")
    began = time.monotonic()
    start()
    wait_until(lambda: done.stat().st_size >= count)
    finish()
    took = time.monotonic() - began
    if done.stat().st_size != count:
        raise RuntimeError(f"{done.stat().st_size} jobs ran, and not {count}")
    return count / took


def percentile(values: Iterable[float], percent: int) -> float:
    ordered = sorted(values)
    return ordered[math.ceil(len(ordered) * percent / 100) - 1]


def bare_processes(work: Path) -> Figures:
    """The array's scripts, with no scheduler."""
    command = ["xargs", "-n1", f"-P{os.cpu_count()}", "sh", script(work, TRIVIAL)]

    def start() -> None:
        subprocess.run(command, input=b"x\n" * ARRAY_TASKS, cwd=work, check=True)

    return {"Bare processes, a second": rate(work, ARRAY_TASKS, start, lambda: None)}


def array(work: Path) -> Figures:
    job = script(work, TRIVIAL)
    speed = rate(work, ARRAY_TASKS, lambda: submit(job, f"--array=1-{ARRAY_TASKS}"), wait_for_an_empty_queue)
    return {"Array tasks finished, a second": speed}


def separate_jobs(work: Path) -> Figures:
    job = script(work, TRIVIAL)
    speed = rate(work, SEPARATE_JOBS, lambda: [submit(job) for _ in range(SEPARATE_JOBS)], wait_for_an_empty_queue)
    return {"Separate jobs finished, a second": speed}


def median_milliseconds(sample: Callable[[], float]) -> float:
    times = []
    for number in range(SAMPLES):
        wait_for_an_empty_queue()
        # The kernel is slower after an idle period. The pauses vary, so as not to align with a periodic timer.
        time.sleep(0.1 + number / SAMPLES)
        times.append(sample())
    return statistics.median(times) * 1000


def first_line(work: Path) -> Figures:
    job = script(work, "echo >began")
    os.mkfifo(work / "began")
    with open(work / "began", "r+b", buffering=0) as pipe:

        def sample() -> float:
            began = time.monotonic()
            with subprocess.Popen(["sbatch", "--quiet", "--output=/dev/null", job], cwd=work):
                if not select.select([pipe], [], [], TIMEOUT_SECONDS)[0]:
                    raise TimeoutError("the job did not start")
                took = time.monotonic() - began
            pipe.read(1)
            return took

        return {"From sbatch to the first line, ms": median_milliseconds(sample)}


def two_node_step(_: Path) -> Figures:
    def sample() -> float:
        began = time.monotonic()
        output("srun", "--quiet", "--nodes=2", "true")
        return time.monotonic() - began

    return {"srun -N2 true, ms": median_milliseconds(sample)}


def supervisor_memory(work: Path) -> Figures:
    """Memory of the script's parent process. Many run at once, so shared pages are not counted as private."""
    job, parents = script(work, "echo $PPID >>parents; exec sleep 600"), work / "parents"
    parents.write_text("")
    array_id = submit(job, f"--array=1-{SAMPLES}")
    wait_until(lambda: len(parents.read_text().split()) == SAMPLES)

    def private(pid: str) -> int:
        lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
        return sum(int(line.split()[1]) for line in lines if line.startswith("Private_"))

    size = statistics.median(map(private, parents.read_text().split()))
    output("scancel", array_id)
    wait_for_an_empty_queue()
    return {"Private memory of a supervisor, KiB": size}


def warnings(work: Path) -> Figures:
    """Measured against the reported end time, which Crane gives in microseconds and Slurm in seconds."""
    lead = 15
    output("cc", "-o", work / "recorder", RECORDER)
    job = script(work, 'ln -s "${CRANE_JOB_STATUS:-none}" $SLURM_JOB_ID.status; exec ./recorder $SLURM_JOB_ID')
    jobs = [submit(job, "--time=1", f"--signal=B:USR1@{lead}") for _ in range(WARNED_JOBS)]

    def event_time(job: str, what: str) -> float | None:
        lines = (work / job).read_text().splitlines() if (work / job).exists() else []
        return next((int(line.split()[1]) / 1e6 for line in lines if line.startswith(f"{what} ")), None)

    wait_until(lambda: all(event_time(job, "READY") for job in jobs), pause=0.2)
    listed = output("env", "SLURM_TIME_FORMAT=%s", "squeue", "--noheader", "--format=%i %e")
    ends = {job: float(end) for job, end in map(str.split, listed.splitlines())}
    for status in work.glob("*.status"):
        if status.exists():
            ends[status.stem] = json.loads(status.read_text())["end_time"]

    warning = str(signal.SIGUSR1.value)
    spinners = [subprocess.Popen(["sh", "-c", "while :; do :; done"]) for _ in range(os.cpu_count() or 1)]
    try:
        wait_until(lambda: all(event_time(job, warning) for job in jobs), pause=1)
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()
    output("scancel", "--quiet", *jobs)
    wait_for_an_empty_queue()
    errors = [((event_time(job, warning) or 0) - (ends[job] - lead)) * 1000 for job in jobs]
    return {
        "Warnings that came early": sum(error < 0 for error in errors),
        "A warning's error, median, ms": statistics.median(errors),
        "Their absolute error, 99th percentile, ms": percentile(map(abs, errors), 99),
    }


ALL = [array, separate_jobs, first_line, two_node_step, supervisor_memory, warnings]
