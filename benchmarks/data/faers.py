"""Synthetic FAERS quarters: FDA's columns, about 12.5 rows for each case, and a few very common drugs and events."""

import random
from itertools import accumulate
from pathlib import Path

SAMPLE = Path(__file__).parents[2] / "config/sample"
ROWS_PER_CASE = {"DRUG": 4.5, "REAC": 3.3, "OUTC": 0.75, "INDI": 1.9, "THER": 1.0, "RPSR": 0.05}


def header(kind):
    return (SAMPLE / f"{kind}_SAMPLE.txt").read_text().partition("\n")[0].split("$")


def write_quarter(folder, quarter, cases):
    """In quarter 2, a tenth of the reports are new versions of cases of quarter 1."""
    chance = random.Random(quarter)

    def skewed(prefix, distinct, count):
        weights = list(accumulate(1 / rank for rank in range(3, distinct + 3)))
        return chance.choices([f"{prefix} {n}" for n in range(distinct)], cum_weights=weights, k=count)

    def any_of(count, *choices):
        return chance.choices(choices, k=count)

    first = 10_000_000
    versions = {first + (quarter - 1) * cases + n: 1 for n in range(cases) if quarter == 1 or n % 10}
    versions |= {first + n: 2 for n in range(0, cases, 10) if quarter == 2}
    for kind, share in {"DEMO": 1, **ROWS_PER_CASE}.items():
        count = int(cases * share)
        every = list(versions) if share >= 1 else []
        ids = sorted(every + chance.choices(list(versions), k=count - len(every)))
        values = {
            "primaryid": (f"{case}{versions[case]}" for case in ids),
            "caseid": map(str, ids),
            "caseversion": (str(versions[case]) for case in ids),
        }
        for name in header(kind):
            if name in ("prod_ai", "drugname"):
                values[name] = skewed("INGREDIENT", 6000, count)
            elif name in ("pt", "indi_pt"):
                values[name] = skewed("Preferred term", 12000, count)
            elif name == "role_cod":
                values[name] = any_of(count, "PS", "SS", "C", "C")
            elif name.endswith("_dt"):
                values[name] = any_of(count, f"2024{quarter * 3:02}15", "202311", "2019", "")
            elif name not in values:
                values[name] = any_of(count, "", "", "1", "MG", "Unknown")
        with (folder / f"{kind}24Q{quarter}.txt").open("w", encoding="latin-1", newline="\r\n") as file:
            print(*header(kind), sep="$", file=file)
            file.writelines("$".join(row) + "\n" for row in zip(*map(values.get, header(kind)), strict=True))
    withdrawn = chance.sample(range(first, first + cases * quarter), cases // 100)
    (folder / f"DELETE24Q{quarter}.txt").write_text(" \n" + "".join(f"{case}\n" for case in withdrawn))
