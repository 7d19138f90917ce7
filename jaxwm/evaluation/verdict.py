"""What a report's figures come to, in sentences for someone who has read nothing else."""

import math
from collections.abc import Iterator, Sequence

from jaxwm.arrays import Json
from jaxwm.data.columns import listing, shown
from jaxwm.data.log import counted
from jaxwm.evaluation.columns import BASELINE, LINEAR, USEFUL_SHARE

_CALLED = {BASELINE: '"nothing changes"', LINEAR: "the linear model"}
_NAMED = 4  # columns in one sentence


def verdict(report: Json, entry: Json) -> list[str]:
    """On one of `report["models"]`. The first sentence can stand alone."""
    name, data, columns = entry["name"], report["data"], report["columns"]
    moving = [column for column in columns if not column["still"]]
    lines = [_headline(report, entry, moving), *_compared(columns, name, BASELINE)]
    if lines[1:]:
        called = _CALLED[BASELINE]
        lines[1] = lines[1].replace(called, f"{called} (holding the last measured value)", 1)
    if entry["is_linear_model"]:
        lines.append("This model is the linear model itself.")
    elif report["linear"]:
        lines += _compared(columns, name, LINEAR)
    elif data["training_given"]:
        lines.append("No linear model stands beside it, since none could be fitted to this data.")
    else:
        lines.append(
            "No linear model stands beside it: it holds none, and one fitted to the scored rows "
            "would be no fair test. Give its training logs as --data and these as --val-data."
        )
    if moving:
        lines += [_lasting(moving, name, data), *_in_the_long_run(moving, name, data)]
    if still := [column["name"] for column in columns if column["still"]]:
        one = len(still) == 1
        lines.append(
            f"{listing(still, _NAMED)} {'holds' if one else 'hold'} nothing but a constant or "
            f"noise here, and {'earns' if one else 'earn'} no credit."
        )
    if diverged := entry["rollout"]["diverged"]:
        lines.append(
            f"{diverged:,} of its {data['windows']:,} predictions diverged: they miss by more "
            "than half of the data's range."
        )
    if outside := entry["training"]["outside_range"]:
        lines.append(leaving_the_range(outside))
    if data["intervals_from"] is None:
        lines.append(
            "Too little was scored to say how much of this is chance: "
            f"{counted(data['windows'], 'prediction')} over {counted(data['transitions'], 'step')}."
        )
    return [shown(line) for line in lines]


def leaving_the_range(outside: Sequence[Json]) -> str:
    """On the columns that `outside_training_range` found."""
    parts = [
        f"{column['name']} is outside {_span(column, 'trained')} in {column['share']:.0%} of the "
        f"rows, and spans {_span(column, 'reached')}"
        for column in outside[:_NAMED]
    ]
    more = f"; and {counted(len(outside) - _NAMED, 'more column')}" if outside[_NAMED:] else ""
    return f"This data leaves the range that the model was trained on: {'; '.join(parts)}{more}."


def some_of(count: int, episodes: int) -> str:
    """Such as "3 of these 20 episodes"."""
    return "this data" if count == episodes else f"{count:,} of these {episodes:,} episodes"


def duration(steps: int, data: Json) -> str:
    """Such as "100 steps (2 s)", where the time's unit is known."""
    if not (data["time_step"] and data["time_unit"] and steps):
        return counted(steps, "step")
    return f"{counted(steps, 'step')} ({steps * data['time_step']:.3g} {data['time_unit']})"


def _headline(report: Json, entry: Json, moving: Sequence[Json]) -> str:
    name, data, columns = entry["name"], report["data"], report["columns"]
    if seen := entry["training"]["trained_on_episodes"]:
        return (
            f"This is no fair test: the model was trained on {some_of(seen, data['episodes'])}, "
            "so the figures flatter it."
        )
    if not all(math.isfinite(column["errors"][name]["rms"]) for column in columns):
        return "Do not use this model: some of its predictions grow without bound."
    if not moving:
        return "There is nothing to predict in this data: no column moves by more than its noise."
    ahead = duration(data["horizon"], data)
    whole = f"all {ahead}" if data["horizon"] > 1 else ahead
    won, unclear = (len(_with(moving, name, BASELINE, each)) for each in ("better", "unclear"))
    if not won:
        clearly = "clearly " * bool(unclear)
        return (
            f"The model does not {clearly}predict this data: over {ahead} it is not {clearly}"
            "better than a guess that ignores the dynamics."
        )
    behind, before = (len(_with(moving, name, LINEAR, each)) for each in ("worse", "better"))
    if behind > before:
        return f"The model loses to a plain linear model on {_share(behind, moving)}."
    if won < len(moving):
        return (
            f"The model is better than a guess that ignores the dynamics on only "
            f"{_share(won, moving)}, over {ahead}."
        )
    useful = [column["errors"][name]["useful_steps"] for column in moving]
    beaten = [c for c in columns if any(_with([c], name, other, "worse") for other in _CALLED)]
    but = f", but it loses to a baseline on {listing([c['name'] for c in beaten], _NAMED)}"
    but *= bool(beaten)
    if (lasting := useful.count(data["horizon"])) < len(moving):
        also = but.replace("but", "and", 1)
        if lasting:
            return (
                f"The model predicts {_share(lasting, moving)} well for {whole}, but its "
                f"weakest for only {min(useful):,}{also}."
            )
        span = " to ".join(dict.fromkeys(f"{pick(useful):,}" for pick in (min, max)))
        return f"The model has learned something, but is useful for only {span} of {ahead}{also}."
    little = "" if data["intervals_from"] else " That rests on little data."
    return f"The model predicts {_share(won, moving)} well, for {whole}{but}.{little}"


def _compared(columns: Sequence[Json], name: str, other: str) -> Iterator[str]:
    moving, called = [column for column in columns if not column["still"]], _CALLED[other]
    if worse := _with(columns, name, other, "worse"):
        worse.sort(key=lambda column: column["errors"][name]["against"][other]["ratio"])
        cases = [
            "{} (an error of {} against {}{})".format(
                column["name"],
                *(_figure(column["errors"][each]["rms"]) for each in (name, other)),
                f" {column['unit']}" if column["unit"] else "",
            )
            for column in worse[:_NAMED]
        ]
        more = f" and {len(worse) - _NAMED:,} more" if worse[_NAMED:] else ""
        yield f"It loses to {called} on {', '.join(cases)}{more}."
    if better := _with(moving, name, other, "better"):
        ratios = [column["errors"][name]["against"][other]["ratio"] for column in better]
        times = " to ".join(dict.fromkeys(_figure(f(ratios), 2) for f in (min, max)))
        lower = f"an error {times} times lower" if max(ratios) < 1e4 else "a far lower error"
        yield f"It beats {called} on {_share(len(better), moving)}, with {lower}."
    if level := [column["name"] for column in _with(moving, name, other, "level")]:
        guess = ", or with guessing the average" * (other == BASELINE)
        yield f"On {listing(level, _NAMED)} it is level with {called}{guess}."
    if unclear := [column["name"] for column in _with(moving, name, other, "unclear")]:
        yield f"Its lead over {called} on {listing(unclear, _NAMED)} may be chance."


def _lasting(moving: Sequence[Json], name: str, data: Json) -> str:
    steps = {column["name"]: column["errors"][name]["useful_steps"] for column in moving}
    short = sorted((each for each in steps if steps[each] < data["horizon"]), key=steps.__getitem__)
    opening = "It stays useful, with an error below a third of a column's usual movement, for"
    if not short:
        return f"{opening} as long as was scored: {duration(data['horizon'], data)}."
    cases = [f"{duration(steps[each], data)} on {each}" for each in short[:_NAMED]]
    if rest := short[_NAMED:]:
        span = " to ".join(dict.fromkeys(f"{steps[each]:,}" for each in (rest[0], rest[-1])))
        cases.append(f"{span} on {len(rest):,} more")
    if others := len(moving) - len(short):
        cases.append(f"all {data['horizon']:,} on {counted(others, 'other column')}")
    return f"{opening} {', '.join(cases)}."


def _in_the_long_run(moving: Sequence[Json], name: str, data: Json) -> Iterator[str]:
    """`predict` runs far past the horizon, so a good score there must not vouch for it."""
    lasting = [c for c in moving if c["errors"][name]["useful_steps"] == data["horizon"]]
    paths = [(c, path) for c in lasting for path in c["paths"] if path["kind"] == "long"]
    if not paths:
        return
    opening = f"In one long prediction of {duration(len(paths[0][1]['measured']) - 1, data)}, it"
    drifting = [
        column["name"]
        for column, path in paths
        if not path["rms"][name] <= USEFUL_SHARE * max(path["spread"], column["movement"])
    ]
    if drifting:
        yield f"{opening} drifts off on {listing(drifting, _NAMED)}."
    else:
        names = listing([column["name"] for column in lasting], _NAMED)
        yield f"{opening} stays useful {'too' if lasting == moving else f'on {names}'}."


def _with(columns: Sequence[Json], name: str, other: str, outcome: str) -> list[Json]:
    outcomes = (column["errors"][name]["against"].get(other, {}) for column in columns)
    return [c for c, each in zip(columns, outcomes, strict=True) if each.get("outcome") == outcome]


def _share(count: int, moving: Sequence[Json]) -> str:
    if len(moving) == 1:
        return str(moving[0]["name"])
    if count == len(moving):
        return "both moving columns" if count == 2 else f"all {count:,} moving columns"
    return f"{count:,} of {len(moving):,} moving columns"


def _figure(value: float, digits: int = 3) -> str:
    if not math.isfinite(value):
        return "infinity"
    rounded = float(f"{value:.{digits}g}")
    return f"{rounded:,.0f}" if 100 <= abs(rounded) < 1e12 else f"{rounded:g}"


def _span(column: Json, key: str) -> str:
    """One of its two ranges, with as many digits as a range far from zero needs."""
    ends = [*column["trained"], *column["reached"]]
    width = (ends[1] - ends[0]) or (max(ends) - min(ends))
    digits = 3 + int(math.log10(max(map(abs, column[key])) / width + 1))
    return " to ".join(f"{float(f'{value:.{digits}g}'):,.15g}" for value in column[key])
