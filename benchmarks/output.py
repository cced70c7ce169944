"""A run's results as JSON, tables and plots, and two runs side by side."""

import itertools
import json
import statistics

from matplotlib.figure import Figure

from jaxsec.report.atomic import replacing


def save(record, out):
    for name, text in (("json", json.dumps(record, indent=1)), ("md", tables(record))):
        with replacing(out / f"results.{name}", 0o666) as file:
            file.write(text.encode())


def tables(record):
    parts = [f"# jaxsec benchmarks, {record['size']} size"]
    for group, state in record["groups"].items():
        rows = [row for row in record["results"] if row["group"] == group]
        parts += [f"## {group}: {state}", _markdown([_cells(row, rows) for row in rows])]
    return "\n\n".join(filter(None, parts)) + "\n"


def comparison(before, after):
    """A change counts only if the repeats of the two runs do not overlap."""
    old, new = ({_key(row): row for row in run["results"]} for run in (before, after))
    rows = []
    for key in old | new:
        first, second = old.get(key), new.get(key)
        cells = dict(zip(("Group", "Work", "Size", "By"), key, strict=True))
        for title, row in (("Before", first), ("After", second)):
            cells[title] = _time(_median(row)) if row else "absent"
            cells[f"{title}: quality"] = _quality(row) if row else ""
        if first and second and first["seconds"] and second["seconds"]:
            a, b = ([s / row["units"] for s in row["seconds"]] for row in (first, second))
            apart = min(len(a), len(b)) > 1 and (max(a) < min(b) or max(b) < min(a))
            cells["Speed-up"] = f"{_each(first) / _each(second):.2f}×{'' if apart else ' (unsure)'}"
        rows.append(cells)
    return _markdown(rows)


def plot(record, out):
    """A chart for each group: the spread of its times, beside its compilation."""
    timed = (row for row in record["results"] if row["seconds"])
    for group, members in itertools.groupby(timed, lambda row: row["group"]):
        rows = list(members)[::-1]
        figure = Figure(figsize=(10, 1.2 + 0.22 * len(rows)), layout="constrained")
        axes = figure.add_subplot(xscale="log", xlabel="Seconds; × marks compilation", title=group)
        for place, row in enumerate(rows):
            colour = "#c8401e" if row["who"].startswith("jaxsec") else "#7a7f87"
            axes.plot(row["seconds"], [place] * len(row["seconds"]), "o-", color=colour, ms=4)
            if row["compiling"]:
                axes.plot(row["compiling"], place, "x", color="#1f77b4")
        axes.set_yticks(range(len(rows)), [" · ".join(filter(None, _key(r)[1:])) for r in rows])
        axes.grid(alpha=0.3)
        figure.savefig(out / f"{group}.svg")


def _key(row):
    return row["group"], row["name"], row["size"], row["who"]


def _median(row):
    return statistics.median(row["seconds"]) if row["seconds"] else None


def _each(row):
    return _median(row) / row["units"]


def _time(seconds):
    if seconds is None:
        return ""
    return f"{seconds:.1f} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"


def _quality(row):
    return "; ".join(
        f"{name} {value:.4g}" if isinstance(value, float) else f"{name} {value}"
        for name, value in row["quality"].items()
        if value is not None
    )


def _cells(row, rows):
    times = row["seconds"]
    ours = [r for r in rows if _key(r) == (*_key(row)[:3], "jaxsec") and r is not row]
    spread = times[1:] and f"{(max(times) - min(times)) / _median(row):.0%} over {len(times)}"
    return {
        "Work": row["name"],
        "Size": row["size"],
        "By": row["who"],
        "Time": _time(_median(row)),
        "Spread": spread,
        "Time over jaxsec's": times and ours and f"{_each(row) / _each(ours[0]):,.2f}×",
        "Tracing": _time(row["tracing"]),
        "Compiling": _time(row["compiling"]),
        "Memory": row["memory"] is not None and f"{row['memory'] / 1e6:,.1f} MB",
        "Of the machine": row["share"] is not None and f"{row['share']:.0%}",
        "Quality": _quality(row),
    }


def _markdown(rows):
    titles = dict.fromkeys(title for row in rows for title in row)
    columns = [title for title in titles if any(row.get(title) for row in rows)]
    lines = [
        columns,
        ["---"] * len(columns),
        *([row.get(c) or "" for c in columns] for row in rows),
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) if rows else ""
