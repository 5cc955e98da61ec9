"""``python -m tools.benchmarks.cost``: what the patches cost, from alternating patched and unpatched processes."""

from __future__ import annotations

import argparse
import itertools
import json
import statistics
import subprocess

from .. import stacks

ARMS = ("unpatched", "patched", "control")  # the control is unpatched too, and shows the noise
Runs = dict[str, list[dict[str, float]]]


def collect(stack: str, rounds: int) -> Runs:
    def run(arm: str) -> dict[str, float]:
        command = [str(stacks.python(stack)), "-m", "tools.benchmarks.cost_worker", arm]
        output = subprocess.run(command, env=stacks.environment(), capture_output=True, text=True, check=True).stdout
        return json.loads(output.splitlines()[-1])

    run("patched")  # writes the bytecode
    runs: Runs = {arm: [] for arm in ARMS}
    for order in itertools.islice(itertools.cycle(itertools.permutations(ARMS)), rounds):
        for arm in order:
            runs[arm].append(run(arm))
    return runs


def table(runs: Runs) -> list[tuple[str, str, str, str]]:
    def median(arm: str, name: str) -> float:
        return statistics.median(run[name] for run in runs[arm])

    def ratios(name: str) -> tuple[str, str]:
        plain, patched, control = (min(run[name] for run in runs[arm]) for arm in ARMS)  # noise only ever adds time
        return f"{patched / plain:.3f}", f"{control / plain:.3f}"

    def calls(name: str) -> str:
        return "{:.0f} calls against {:.0f}".format(*(median(arm, f"{name}_calls") for arm in ("patched", "unpatched")))

    share = statistics.median(run["start_up"] / (run["start_up"] - run["own"]) for run in runs["patched"])
    own = f"{median('patched', 'own') * 1e3:.0f} ms in our code: {share:.3f} within one process"
    more = (f"{median(arm, 'memory') - median('unpatched', 'memory'):+.1f} MB" for arm in ("patched", "control"))
    hooks, torch = median("patched", "hooks"), median("unpatched", "torch")
    return [
        ("start-up through `import torch.distributed.tensor`", *ratios("start_up"), own),
        ("a cached DTensor operator", *ratios("operator"), calls("operator")),
        ("a tensor-parallel training step", *ratios("step"), calls("step")),
        ("resident memory", next(more), next(more), ""),
        ("a process that never imports torch", f"1/{torch / hooks:.0f} of `import torch`", "", f"{hooks * 1e3:.1f} ms"),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stacks", nargs="*", default=["torch-2.7.1", "torch-2.16.0"])
    parser.add_argument("--rounds", type=int, default=12)
    options = parser.parse_args()
    for stack in options.stacks:
        print(f"\n| {stack} | patched over unpatched | unpatched over unpatched | backed by |\n" + "| --- " * 4 + "|")
        for row in table(collect(stack, options.rounds)):
            print("|", " | ".join(row), "|", flush=True)


if __name__ == "__main__":
    main()
