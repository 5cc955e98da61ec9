"""``python3 -m tools.demo``: get torch 2.7, and run a program written for 2.10 without and with compatpatch."""

from __future__ import annotations

import subprocess
import sys

from . import stacks

STACK, PROGRAM = "torch-2.7.1", "examples/custom_strategy.py"


def main() -> int:
    python = stacks.python(STACK)

    def show(title: str, *arguments: str) -> bool:
        print(f"\n== {title}\n$ python {' '.join(arguments)}", flush=True)
        run = subprocess.run(
            [python, *arguments], cwd=stacks.ROOT, env=stacks.environment(), stderr=subprocess.PIPE, text=True
        )
        if run.returncode:
            print(*run.stderr.splitlines()[-4:], sep="\n")
        return run.returncode == 0

    worked = [
        show(f"A two-rank program written for torch 2.10, on {STACK}", PROGRAM),
        show("The same with `import compatpatch.auto`", PROGRAM, "--patched"),
        show("What was patched", "-m", "compatpatch", "report"),
    ]
    return 0 if worked == [False, True, True] else 1


if __name__ == "__main__":
    sys.exit(main())
