"""Runs the benchmarks, each beside its baseline. docs/performance.md has the method."""

import argparse
import tempfile
from pathlib import Path

import checkpoints
import daily_loop
import frameworks
import long_runs
import overhead
import page
import staging
import sweeps
import tracking

MODULES = (overhead, daily_loop, checkpoints, frameworks, sweeps, tracking, page, staging, long_runs)
GROUPS = {module.__name__: module.BENCHMARKS for module in MODULES}
BENCHMARKS = {name: benchmark for group in GROUPS.values() for name, benchmark in group.items()}


def run(name: str) -> None:
    benchmark, pairs = BENCHMARKS[name], []
    for _ in range(benchmark.repeats):
        with tempfile.TemporaryDirectory(prefix="trainctl-bench-") as folder:
            pairs.append(benchmark.measure(Path(folder).resolve()))
    pairs.sort(key=lambda pair: pair[0] / pair[1])
    if len(pairs) > 1:
        print(f"{'':13} each repeat's ratio:", *(f"{ours / theirs:.3f}" for ours, theirs in pairs))
    ours, baseline = pairs[len(pairs) // 2]
    verdict = "met" if ours <= benchmark.most * baseline + benchmark.allowance else "MISSED"
    goal = f"at most {benchmark.most:g} times"
    if benchmark.allowance:
        goal += f" and {benchmark.allowance:g} more"
    print(
        f"{name:13} {ours:.4g} / {baseline:.4g} = {ours / baseline:.3f}  {verdict:7} {benchmark.text}; {goal}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    known = [*GROUPS, *BENCHMARKS, "samplers"]
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"some of {', '.join(known)}")
    names = parser.parse_args().names or [*GROUPS, "samplers"]
    if unknown := set(names) - set(known):
        parser.error(f"there is no benchmark {unknown.pop()}. Give some of {', '.join(known)}.")
    for name in (name for given in names for name in GROUPS.get(given, [given])):
        if name == "samplers":
            import samplers

            samplers.main([])
        else:
            run(name)


if __name__ == "__main__":
    main()
