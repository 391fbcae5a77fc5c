"""Does compaction cost success on your model? This runs real jobs with compaction on and off, and compares them.

    python benchmarks/success.py [JOB...] [--repeats 3] [--window 32000] [--max-cost 20] [--settings FILE]
    python benchmarks/success.py --ladder low high
    python benchmarks/success.py --verify

With --ladder it compares a ladder with its top rung alone. Each turn is then a goal, whose check is the package's own
tests. The hidden tests still judge.

It uses the model of your settings. Run it again after an interruption, and it goes on.
"""

import argparse
import asyncio
import contextlib
import json
import os
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import success_jobs
from success_jobs import BenchmarkJob

from pleat.config import paths
from pleat.config.loading import ONLY_WHEN_FORCED
from pleat.context.journal import Journal
from pleat.transcript import storage
from pleat.transcript.events import Reply, Spend, Summary, relative_prices

BAR = 0.95  # Success with compaction should be at least this share of success without.
ARMS = ("on", "off")


@dataclass(frozen=True)
class Run:
    job: BenchmarkJob
    arm: str
    repeat: int

    @property
    def name(self) -> str:
        return f"{self.job.name}-{self.arm}-{self.repeat}"


class Benchmark:
    def __init__(self, given: argparse.Namespace) -> None:
        self._given = given
        self._folder: Path = given.out.resolve()
        self._slots = asyncio.Semaphore(given.parallel)
        if given.ladder:
            self._folder /= "ladder-" + "-".join(given.ladder)
        jobs = success_jobs.load(given.jobs)
        self.runs = [Run(job, arm, repeat) for repeat in range(1, given.repeats + 1) for job in jobs for arm in ARMS]

    def result(self, run: Run) -> dict[str, Any]:
        """Return a run's result, which is empty until the run has been judged."""
        return paths.read_store(self._folder / run.name / "state.json").get("result", {})  # type: ignore[no-any-return]

    async def run_all(self) -> None:
        self._python = await asyncio.to_thread(success_jobs.make_environment, self._folder)
        waiting = [run for run in self.runs if not self.result(run)]
        for job in dict.fromkeys(run.job for run in waiting):
            await asyncio.to_thread(job.fetch_tree, "start", self._folder)
        await asyncio.gather(*map(self._run, waiting))

    async def _run(self, run: Run) -> None:
        async with self._slots:
            await self._work_through(run)

    async def _work_through(self, run: Run) -> None:
        folder = self._folder / run.name
        state = folder / "state.json"
        if not state.exists():
            await asyncio.to_thread(run.job.lay_out, folder / "work", self._folder)
            paths.update_store(state, "turns", 0)
        for number, prompt in list(enumerate(run.job.prompts, 1))[paths.read_store(state)["turns"] :]:
            _progress(f"{run.name}: turn {number} of {len(run.job.prompts)}")
            if why := await self._turn(run, prompt):
                _progress(f"{run.name} is left for the next time: {why}")
                return
            paths.update_store(state, "turns", number)
        solved = await asyncio.to_thread(run.job.judge, folder / "work", self._python)
        paths.update_store(
            state, "result", {"solved": sum(solved.values()), "tasks": len(solved), **self._traffic(run)}
        )
        done = sum(bool(self.result(each)) for each in self.runs)
        _progress(
            f"{run.name}: {sum(solved.values())} of {len(solved)} solved. {done} of {len(self.runs)} runs are done."
        )

    async def _turn(self, run: Run, prompt: str) -> str:
        """Run one turn, and return why it must be made again, if it must. A limit counts as the model's result."""
        given, folder = self._given, self._folder / run.name
        changes = [f"agent_loop.cwd={folder / 'work'}", f"transcript_dir={folder / 'transcripts'}"]
        changes += self._list_settings(run.arm)
        if given.max_cost:
            left = given.max_cost - sum(self._traffic(each)["cost"] or 0 for each in self.runs)
            if left <= 0:
                return "the cost cap is reached"
            changes.append(f"agent_loop.max_cost={(self._traffic(run)['cost'] or 0) + left / given.parallel}")
        command = [sys.executable, "-m", "pleat", "--json", *(f"--set={change}" for change in changes)]
        command += ["--settings", str(given.settings.resolve())] if given.settings else []
        command += ["--continue"] if self._transcripts(run) else []
        if given.ladder:
            command += ["--until", given.check]
        command += ["--allow", "bash", "--deny", "net(*)", "-p", prompt]  # The known solution must not be downloaded.
        process = await asyncio.create_subprocess_exec(
            *command,
            cwd=folder / "work",
            env=os.environ | {"PATH": f"{self._python.parent}:{os.environ['PATH']}"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
        printed, complaint = await process.communicate()
        if not printed:
            return complaint.decode(errors="replace").strip()[-300:]
        report = json.loads(printed)
        was_cut_short = report["status"] in ("failed", "interrupted") or "max_cost" in (report["error"] or "")
        return str(report["error"]) if was_cut_short else ""

    def _list_settings(self, arm: str) -> list[str]:
        """Return the settings in which one arm differs from the other."""
        if ladder := self._given.ladder:
            return [
                f"agent_loop.ladder={json.dumps(ladder if arm == 'on' else ladder[-1:])}",
                "agent_loop.verify_minutes=0",
            ]
        return [f"llm.context_window={self._given.window}"] if arm == "on" else list(ONLY_WHEN_FORCED)

    def _transcripts(self, run: Run) -> list[Path]:
        return sorted((self._folder / run.name / "transcripts").glob("*.jsonl"))

    def _traffic(self, run: Run) -> dict[str, Any]:
        events = [event for path in self._transcripts(run)[-1:] for event in storage.read(path)[0]]
        totals = Journal(events).usage
        usages = [event.usage for event in events if isinstance(event, Reply | Summary | Spend)]
        return {
            "requests": len(usages),
            "rewrites": sum(event.type in ("fold", "compaction") for event in events),
            "billed": sum(map(relative_prices().of, usages)),
            "cost": totals.cost,
            "read": totals.read,
            "read_again": totals.read_again,
        }

    def table(self) -> Iterator[str]:
        """Yield the lines of the comparison. Only pairs of runs that are both done count."""
        paired = [run for run in self.runs if all(self.result(replace(run, arm=arm)) for arm in ARMS)]
        if not paired:
            yield "No job has been run both ways yet."
            return
        totals: dict[str, Counter[str]] = {arm: Counter() for arm in ARMS}
        for run in paired:
            totals[run.arm].update({name: value or 0 for name, value in self.result(run).items()})
        rows: dict[str, Callable[[Counter[str]], str]] = {
            "tasks solved": lambda total: f"{total['solved']} of {total['tasks']}",
            "requests": lambda total: f"{total['requests']:,}",
            "rewrites": lambda total: f"{total['rewrites']:,}",
            "billed tokens": lambda total: f"{total['billed']:,.0f}",
            "cost": lambda total: f"${total['cost']:,.2f}" if total["cost"] else "unknown",
            "read again": lambda total: f"{total['read_again'] / max(total['read'], 1):.0%}",
        }
        subject = "ladder" if self._given.ladder else "compaction"
        yield f"{f'{len(paired)} runs':16}{f'{subject} on':>16}{'off':>16}"
        for name, cell in rows.items():
            yield f"{name:16}{cell(totals['on']):>16}{cell(totals['off']):>16}"
        if totals["off"]["solved"]:
            share = totals["on"]["solved"] / totals["off"]["solved"]
            yield f"Success with {subject} on is {share:.0%} of success with it off. The bar is {BAR:.0%}."
        if not self._given.ladder and (not totals["on"]["rewrites"] or totals["off"]["rewrites"]):
            yield "This compares nothing unless only the first column has rewrites. Change --window, or the model."


def verify(given: argparse.Namespace) -> bool:
    """Return whether each task's check fails on the starting tree, and passes on the known solution."""
    folder = given.out.resolve()
    python, is_sound = success_jobs.make_environment(folder), True
    for job in success_jobs.load(given.jobs):
        before, after = (job.judge(job.fetch_tree(side, folder), python) for side in ("start", "solution"))
        unsound = [task for task in before if before[task] or not after[task]]
        print(f"{job.name}: {len(before) - len(unsound)} of {len(before)} tasks are sound.", *unsound)
        is_sound = is_sound and not unsound
    return is_sound


def _progress(text: str) -> None:
    print(time.strftime("%H:%M:%S"), text, file=sys.stderr, flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "jobs", nargs="*", metavar="JOB", help="A name in benchmarks/jobs, or a folder. All by default."
    )
    parser.add_argument("--settings", type=Path)
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--parallel", type=int, default=2)
    parser.add_argument("--window", type=int, default=32_000, help="The window with compaction on.")
    parser.add_argument("--max-cost", type=float, help="In dollars, for all runs together.")
    parser.add_argument("--out", type=Path, default=paths.get_cache_folder() / "success", help="Runs are kept here.")
    parser.add_argument("--ladder", nargs="+", metavar="RUNG", help="Efforts or profiles, the cheapest first.")
    parser.add_argument(
        "--check", default="PYTHONPATH=src:. python -m pytest -q tests", help="The goal, with --ladder."
    )
    parser.add_argument("--verify", action="store_true", help="Only check the jobs themselves.")
    given = parser.parse_args()
    if given.verify:
        return 0 if verify(given) else 1
    benchmark = Benchmark(given)
    with contextlib.suppress(KeyboardInterrupt):
        asyncio.run(benchmark.run_all())
    print(*benchmark.table(), f"The runs are in {given.out}. Remove that folder to start afresh.", sep="\n")
    return 0 if all(map(benchmark.result, benchmark.runs)) else 1


if __name__ == "__main__":
    sys.exit(main())
