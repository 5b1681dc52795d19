"""Prints each figure beside its target."""

from statistics import median

from load import median_ratio


def head() -> None:
    print("| Case | Usher | Beside | Result | Target | |\n|---|---|---|---|---|---|", flush=True)


def row(case: str, ours: str, theirs: str, result: str, target: str, is_met: bool) -> None:
    verdict = "met" if is_met else "**missed**"
    print(f"| {case} | {ours} | {theirs} | {result} | {target} | {verdict} |", flush=True)


def duration(microseconds: float) -> str:
    return f"{microseconds:.0f} µs" if microseconds < 1000 else f"{microseconds / 1000:.2f} ms"


def times(ratio: float) -> str:
    return f"1/{1 / ratio:.3g}" if ratio < 0.5 else f"{ratio:.3g}×"


def cpu_row(case: str, ours: list[float], peer: str, theirs: list[float], most: float) -> None:
    """Each round's ratio is of figures taken side by side. The result is their median and range."""
    ratios, ratio = [a / b for a, b in zip(ours, theirs, strict=True)], median_ratio(ours, theirs)
    result = f"{times(ratio)} ({times(min(ratios))} to {times(max(ratios))})"
    beside = f"{peer}, {duration(median(theirs))}"
    row(case, duration(median(ours)), beside, result, f"≤ {times(most)}", ratio <= most)
