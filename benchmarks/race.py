"""Timing: contenders take turns, each as a whole process, and each must end with the right result."""

import os
import shlex
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from benchmarks.peers import QUIET


@dataclass
class Timing:
    name: str
    seconds: list[float] = field(default_factory=list)
    megabytes: float = 0  # the peak of the largest process

    @property
    def median(self):
        return median(self.seconds)

    def then(self, other):
        """One tool followed by another."""
        seconds = [self.median + other.median] * min(len(self.seconds), len(other.seconds))
        return Timing(f"{self.name}, then {other.name}", seconds, max(self.megabytes, other.megabytes))


@dataclass
class Contender:
    name: str
    folder: Path
    command: str | Callable[[], str]  # for bash
    check: Callable[[], None] | None = None
    prepare: Callable[[], object] | None = None  # before each run, not timed

    def run(self):
        """Run once. Returns the seconds and the peak megabytes."""
        command = self.command() if callable(self.command) else self.command
        memory = self.folder / ".memory"
        started = time.perf_counter()
        done = subprocess.run(
            # GNU time, because a direct child's peak would start at this process's own size.
            ["time", "-f", "%M", "-o", memory, "bash", "-e", "-o", "pipefail", "-c", command],
            cwd=self.folder,
            env=os.environ | QUIET | {"HOME": str(self.folder), "PYTHONDONTWRITEBYTECODE": ""},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        seconds = time.perf_counter() - started
        (self.folder / ".output").write_text(done.stdout)
        if done.returncode:
            raise RuntimeError(f"{self.name} failed in {self.folder}:\n{done.stdout[-1500:]}")
        return seconds, int(memory.read_text()) / 1024


def race(bench, contenders, before_round=None, runs=None):
    """A `Timing` by name. Each contender's result is checked after its last run."""
    timings = {contender.name: Timing(contender.name) for contender in contenders}
    running = list(contenders)
    for left in reversed(range(runs or bench.runs)):
        if before_round and running:
            before_round()
        for contender in list(running):
            if contender.prepare:
                contender.prepare()
            bench.admin.sql("CHECKPOINT")
            seconds, megabytes = contender.run()
            print(f"    {contender.name}: {seconds:.2f} s", file=sys.stderr)
            timing = timings[contender.name]
            timing.seconds.append(seconds)
            timing.megabytes = max(timing.megabytes, megabytes)
            if not left or seconds > bench.slow:
                running.remove(contender)
                if contender.check:
                    contender.check()
    return timings


def time_of(bench, contender, before_round=None, runs=None):
    return race(bench, [contender], before_round, runs)[contender.name]


def fastest(timings, names):
    return min((timings[name] for name in names), key=lambda timing: timing.median)


def same(found, expected, where):
    if found != expected or not expected[0]:
        raise RuntimeError(f"wrong result in {where}: (rows, hash) is {found}, not {expected}")


def shell(*words):
    return shlex.join(map(str, words))
