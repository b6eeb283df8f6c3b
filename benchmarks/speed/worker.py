"""One contestant on one workload: `worker.py MODULE FUNCTION WORKLOAD DTYPE`.

It reports its first step, then times one round for each line that it is sent.
"""

import importlib
import json
import sys
import time
from pathlib import Path

# Short bursts, since a long one seldom escapes a shared machine's interruptions.
BURSTS, BURST_SECONDS = 8, 0.02


def report(**facts):
    print(json.dumps(facts), flush=True)


def peak_megabytes():
    """From Linux itself, since getrusage would count the parent's memory too."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def seconds_a_step(step):
    steps, started = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - started) < BURST_SECONDS:
        step()
        steps += 1
    return elapsed / steps


def main(module, function, workload, dtype):
    started = time.perf_counter()
    build = getattr(importlib.import_module(module), function)
    imported = time.perf_counter()

    import numpy as np
    import workloads

    work = workloads.make(workload, dtype)
    prepared = time.perf_counter()
    step = build(work)
    if step is None:
        return report()
    gradients = [np.asarray(gradient) for gradient in step()]
    first_result = time.perf_counter() - prepared
    report(
        gradients=[gradient.tolist() for gradient in gradients],
        import_seconds=imported - started,
        first_result_seconds=first_result,
    )

    for _ in sys.stdin:
        step()  # wake its threads and warm its caches
        seconds = min(seconds_a_step(step) for _ in range(BURSTS))
        report(seconds=seconds, megabytes=peak_megabytes())


if __name__ == "__main__":
    main(*sys.argv[1:])
