"""Time tinygrad_lc beside its peers: `python benchmarks/speed`.

Installs the peers into .venv-peers, gives each contestant its own process, checks that their
gradients agree, alternates between them, and prints the best round of each as Markdown tables.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import venv
from pathlib import Path

import numpy as np
from workloads import TITLES

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
PEERS = ["torch==2.13.0", "jax", "autograd", "mygrad", "pytensor>=3", "llvmlite", "scipy", "tqdm"]

CONTESTANTS = {
    "ours": ("with_tinygrad_lc", "eager"),
    "PyTorch": ("with_torch", "eager"),
    "JAX": ("with_jax", "eager"),
    "autograd": ("with_autograd", "eager"),
    "MyGrad": ("with_mygrad", "eager"),
    "PyTorch fused": ("with_torch", "fused"),
    "MyGrad fused": ("with_mygrad", "fused"),
    "tg.compile": ("with_tinygrad_lc", "compiled"),
    "tg.compile numpy": ("with_tinygrad_lc", "compiled_to_numpy"),
    "jax.jit": ("with_jax", "compiled"),
    "jax.jit scan": ("with_jax", "scanned"),
    "PyTensor": ("with_pytensor", "compiled"),
    "PyTensor scan": ("with_pytensor", "scanned"),
    "torch.compile": ("with_torch", "compiled"),
    "by hand": ("with_numpy", "by_hand"),
}
NOT_PEERS = ["with_tinygrad_lc", "with_numpy"]
EAGER_PEERS = ["PyTorch", "JAX", "autograd", "MyGrad"]
ALL_PEERS = [name for name in CONTESTANTS if CONTESTANTS[name][0] not in NOT_PEERS]
RATIOS = {
    "eager, against the fastest eager peer": ("ours", EAGER_PEERS),
    "the same, peers' fused ops allowed": ("ours", [*EAGER_PEERS, "PyTorch fused", "MyGrad fused"]),
    "compiled, against the fastest peer": ("tg.compile", ALL_PEERS),
    "the same, on the NumPy back end": ("tg.compile numpy", ALL_PEERS),
}


def install_peers():
    folder = ROOT / ".venv-peers"
    if not folder.exists():
        venv.create(folder, with_pip=True)
    python = folder / "bin" / "python"
    subprocess.run([python, "-m", "pip", "install", "-q", *PEERS], check=True)
    return python


def receive(name, worker):
    line = worker.stdout.readline()
    if not line:
        sys.exit(f"{name} failed: see its error above.")
    return json.loads(line)


def check_agreement(results):
    expected = list(results.values())[-1]["gradients"]  # by hand, where there is such a one
    for name, result in results.items():
        for found, right in zip(result["gradients"], expected, strict=True):
            error = np.max(np.abs(np.subtract(found, right))) / np.max(np.abs(right))
            if not error < 1e-4:
                sys.exit(f"{name}'s gradient is off by {error:.1e} of its largest entry.")


def contest(python, workload, names, rounds, dtype):
    workers, results = {}, {}
    with tempfile.TemporaryDirectory() as cache:  # an empty one, so that compiling is timed too
        environment = {**os.environ, "PYTHONPATH": str(ROOT), "TORCHINDUCTOR_CACHE_DIR": cache}
        environment["PYTENSOR_FLAGS"] = f"base_compiledir={cache}"
        for name in names:
            command = [python, HERE / "worker.py", *CONTESTANTS[name], workload, dtype]
            pipe = subprocess.PIPE
            worker = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=environment)
            if first := receive(name, worker):
                workers[name], results[name] = worker, {**first, "seconds": float("inf")}
        check_agreement(results)
        for _ in range(rounds):
            for name, worker in workers.items():
                time.sleep(0.15)  # the last contestant's threads spin for a while
                print(file=worker.stdin, flush=True)
                facts = receive(name, worker)
                results[name].update(facts, seconds=min(facts["seconds"], results[name]["seconds"]))
        for worker in workers.values():
            worker.communicate()
    return results


def ratio(results, column):
    ours, peers = RATIOS[column]
    times = [results[peer]["seconds"] for peer in peers if peer in results]
    return f"{min(times) / results[ours]['seconds']:.2f}×" if times and ours in results else ""


def figure(key, scale):
    return lambda results, name: f"{results[name][key] * scale:.0f}" if name in results else ""


def print_table(title, columns, cell, everything):
    print(f"\n{title}\n\n| Workload | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for workload, results in everything.items():
        print(f"| {TITLES[workload]} | {' | '.join(cell(results, c) for c in columns)} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", help="an interpreter that already has the peers")
    parser.add_argument("--workloads", nargs="+", choices=TITLES, default=list(TITLES))
    parser.add_argument("--contestants", nargs="+", choices=CONTESTANTS, default=list(CONTESTANTS))
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--dtype", choices=["float32", "float64"], default="float32")
    options = parser.parse_args()
    python = options.python or install_peers()
    names = list(dict.fromkeys([*options.contestants, "by hand"]))
    everything = {}
    for workload in options.workloads:
        print(TITLES[workload], file=sys.stderr)
        everything[workload] = contest(python, workload, names, options.rounds, options.dtype)

    print_table("How many times as fast we are", list(RATIOS), ratio, everything)
    for title, cell in [
        ("Microseconds a step", figure("seconds", 1e6)),
        ("Milliseconds from the import to the first result", figure("first_result_seconds", 1e3)),
        ("Peak memory of the process, MB", figure("megabytes", 1)),
    ]:
        print_table(title, names, cell, everything)
    print("\nMilliseconds to import, at best\n")
    for name in names:
        times = [
            results[name]["import_seconds"] for results in everything.values() if name in results
        ]
        print(f"- {name}: {min(times, default=np.nan) * 1e3:.0f}")


if __name__ == "__main__":
    main()
