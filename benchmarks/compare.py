"""`make bench`: ringtune against the Python stack, and against the time that its matrix products take."""

import argparse
import json
import statistics
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from benchmarks.contenders import (
    ALL_BLOCKS,
    ContenderFailedError,
    Measurement,
    Recipe,
    execute,
    large_product_rate,
    run_limit,
    run_python_stack,
)
from benchmarks.contest import Contest, PairContest
from benchmarks.jobs import BENCHMARKS, DEMO, chat_pairs
from benchmarks.ranks import compare_ranks

CONTENDERS = ["usual", "best", "ringtune", "lean", "limit"]
LEAN = {"recomputed_blocks": ALL_BLOCKS, "micro_batch_tokens": 512}
MIB = 2**20
TABLE = "{:<10}{:>10}{:>16}{:>14}{:>16}{:>10}{:>10}{:>9}"


def read_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", type=Path, help="a folder with the jobs' files; without it, the demo's rows"
    )
    parser.add_argument("--file", type=Path, help="your own JSON Lines rows, in place of the demo's")
    parser.add_argument("--jobs", nargs="+", choices=BENCHMARKS, default=list(BENCHMARKS))
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--device", choices=["auto", "cuda", "cpu"], default="auto")
    parser.add_argument("--dtype", choices=["auto", "float32", "bfloat16", "float16"], default="auto")
    parser.add_argument("--program", default="build/ringtune")
    instead = parser.add_mutually_exclusive_group()
    instead.add_argument("--search", action="store_true", help="time each setting of the Python stack")
    instead.add_argument("--ranks", action="store_true", help="two ranks against one, with a thread each")
    instead.add_argument("--profile", action="store_true", help="ringtune's time per op")
    return parser.parse_args()


def compare(contest: Contest, names: list[str], rounds: int) -> None:
    contenders: dict[str, Callable[[], Measurement]] = {
        "usual": lambda: contest.peer(contest.benchmark.usual()),
        "best": lambda: contest.peer(contest.benchmark.best),
        "ringtune": contest.ringtune,
        "limit": lambda: run_limit(contest.job, contest.rows),
        "lean": lambda: contest.ringtune(**LEAN),
    }
    runs: dict[str, list[Measurement]] = {name: [] for name in contenders if name in {*names, "ringtune"}}
    rates = []
    for _ in range(rounds):
        for name, results in runs.items():
            results.append(contenders[name]())
        if "limit" in runs:
            size = 8192 if contest.job.device == "cuda" else 2048
            rates.append(large_product_rate(contest.job.device, contest.job.dtype, size))

    ours = contest.speed(runs["ringtune"])
    print(TABLE.format("", "tokens/s", "range", "ringtune has", "range", "peak MiB", "idle MiB", "start s"))
    for name, results in runs.items():
        speed, each = contest.speed(results), [contest.speed([run]) for run in results]
        peak = statistics.median(run.peak_bytes for run in results) / MIB
        start = statistics.median(run.start_seconds for run in results)
        costs = [f"{peak:.0f}", f"{results[0].idle_bytes / MIB:.0f}", f"{start:.2f}"] if peak else 3 * [""]
        leads = [contest.speed([own]) / other for own, other in zip(runs["ringtune"], each, strict=True)]
        speeds = [f"{speed:.1f}", f"{min(each):.0f} to {max(each):.0f}"]
        ratios = [f"{statistics.median(leads):.2f}x", f"{min(leads):.2f} to {max(leads):.2f}"]
        print(TABLE.format(name, *speeds, *ratios, *costs))
    if rates:
        rate = statistics.median(rates)
        flops_per_token = sum(runs["limit"][0].summary["step_flops"][1:]) / sum(contest.tokens[1:])
        print(
            f"ringtune has {ours * flops_per_token / rate:.0%} of a large product's {rate / 1e9:.0f} GFLOP/s"
        )


def search(contest: Contest) -> None:
    def speed_of(recipe: Recipe) -> float:
        measured = run_python_stack(contest.job, contest.rows, recipe)
        times = ", ".join(f"{seconds:.1f}" for seconds in measured.step_seconds)
        print(f"{contest.speed([measured]):8.1f} tokens/s with {recipe}; steps of {times} s", flush=True)
        return contest.speed([measured])

    speed_of(replace(max(contest.benchmark.candidates(), key=speed_of), torch_compile=True))


def print_profile(contest: Contest) -> None:
    summary = contest.ringtune(profile=True).summary
    print(f"{summary['train_seconds']:.2f} s, the first step included")
    for name, op in sorted(summary["profile"].items(), key=lambda op: -op[1]["seconds"]):
        print(f"{name:<22}{op['seconds']:>8.3f} s{op['seconds'] / summary['train_seconds']:>8.1%}")


def main() -> None:
    given = read_arguments()
    doctor = [
        given.program,
        "doctor",
        "--json",
        "--nproc=1",
        f"--device={given.device}",
        f"--dtype={given.dtype}",
    ]
    rank = json.loads(execute(doctor).output)["ranks"][0]
    given.device, given.dtype = "cpu" if rank["device"] == "CPU" else "cuda", rank["dtype"]
    print(f"{rank['device']}, {rank['threads']} threads, {rank['dtype']}")

    chosen = {name: BENCHMARKS[name] for name in given.jobs} if given.data else {"demo": DEMO}
    if given.file:
        chosen = {given.file.name: replace(DEMO, file=str(given.file.resolve()))}
    for name, benchmark in chosen.items():
        if given.data and not (given.data / benchmark.file).exists():
            print(f"\n{name}: skipped, since {given.data} has no {benchmark.file}")
            continue
        with tempfile.TemporaryDirectory() as scratch:
            kind = PairContest if benchmark.read is chat_pairs else Contest
            contest = kind(benchmark, given, Path(scratch))
            print(
                f"\n{name}: {benchmark.model}, steps of {benchmark.batch} rows and {contest.tokens} tokens",
                flush=True,
            )
            if given.search:
                search(contest)
            elif given.ranks:
                compare_ranks(contest.job, given.rounds)
            elif given.profile:
                print_profile(contest)
            else:
                compare(contest, given.contenders, given.rounds)


if __name__ == "__main__":
    try:
        main()
    except (ContenderFailedError, FileNotFoundError) as failure:
        sys.exit(str(failure))
