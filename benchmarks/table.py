"""The results, as a Markdown table that grows a row at a time."""

import os
import platform

COLUMNS = ("Work", "martetl, s", "MB", "Against", "s", "MB", "martetl is", "Target")


def line(*cells):
    print("| " + " | ".join([*cells, *[""] * (len(COLUMNS) - len(cells))]) + " |", flush=True)


def heading(bench):
    [(version,)] = bench.admin.sql("SELECT split_part(current_setting('server_version'), ' ', 1)")
    print(
        f"{platform.machine()}, {os.cpu_count()} cores shared with PostgreSQL {version}, scale {bench.scale:g}. "
        f"Wall time, the median of up to {bench.runs} runs († one run). MB is the peak of the largest client process.\n"
    )
    line(*COLUMNS)
    line(*["---"] * len(COLUMNS))


def report(work, ours, *others, faster=None, note=""):
    """One row for each of `others`. `faster` maps names to the least wanted ratio of their time to martetl's."""
    start = [work + (f" ({note})" if note else ""), *_cells(ours)]
    for other in others:
        ratio, wanted = other.median / ours.median, (faster or {}).get(other.name)
        target = f"{_ratio(wanted)}: {'met' if ratio >= wanted else 'MISSED'}" if wanted else ""
        line(*start, other.name, *_cells(other), _ratio(ratio), target)
        start = ["", "", ""]
    if not others:
        line(*start)


def report_growth(work, large, small, factor):
    """A run beside the same run on less data, whose time may not be less than in proportion."""
    small.name = f"1/{factor} of the data"
    report(work, large, small, faster={small.name: 1 / factor})


def _cells(timing):
    return f"{timing.median:.2f}" + (" †" if len(timing.seconds) == 1 else ""), f"{timing.megabytes:.0f}"


def _ratio(ratio):
    return f"{ratio:.2f} times as fast" if ratio >= 1 else f"{1 / ratio:.2f} times the time"
