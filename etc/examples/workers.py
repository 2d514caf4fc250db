#!/usr/bin/env python3
# Warns a Python program, but not its worker processes, which USR1 would kill.
#
#     cbatch etc/examples/workers.py
#     crun --time=1h --cpus-per-task=2 --signal=T:USR1@5m etc/examples/workers.py
#
#CBATCH --time=1h
#CBATCH --cpus-per-task=2
#CBATCH --signal=B:USR1@5m

import json
import os
import signal
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

CHECKPOINT = Path("workers.json")


def work(item: int) -> int:
    time.sleep(0.1)
    return item * item


def main() -> None:
    warned = False

    # The handler only sets a flag. The loop saves between batches, when the state is consistent.
    def on_warning(*_: object) -> None:
        nonlocal warned
        warned = True
        os.write(1, b"the parent was warned\n")

    signal.signal(signal.SIGUSR1, on_warning)

    done, total = json.loads(CHECKPOINT.read_text()) if CHECKPOINT.exists() else (0, 0)
    workers = int(os.environ["CRANE_CPUS_PER_TASK"])
    with ProcessPoolExecutor(workers, mp_context=get_context("spawn")) as pool:
        first = done
        while not warned:
            total += sum(pool.map(work, range(done, done + workers)))
            if done == first:
                print(f"{workers} workers are working from item {first}", flush=True)
            done += workers

    draft = CHECKPOINT.with_suffix(".new")
    draft.write_text(json.dumps([done, total]))
    draft.replace(CHECKPOINT)
    reason = json.loads(Path(os.environ["CRANE_JOB_STATUS"]).read_text())["reason"]
    print(f"the parent saved {done} items ({reason})")


if __name__ == "__main__":
    main()
