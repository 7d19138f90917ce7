"""Text tables as people and spreadsheets save them, and how their columns are named."""

import csv
import gzip
import re
from pathlib import Path

import numpy as np
import pytest

import jaxwm
from jaxwm.loading import load_log, write_table
from tests.data.systems import COLUMNS, save_csv, table

RUN = table(200)
RUN = {name: np.round(values * (1500 if name == "pos" else 1), 4) for name, values in RUN.items()}
HEADER = "time,pos,vel,force,note\n"
BODY = "".join(
    f"{t:.2f},{x:.4f},{v:.4f},{u:.4f},ok\n" for t, x, v, u in zip(*RUN.values(), strict=True)
)
CLEAN = HEADER + BODY
COMMAS = CLEAN.replace(",", ";").replace(".", ",")
LINES = CLEAN.splitlines(keepends=True)


def inserted(line, at=50):
    return "".join([*LINES[:at], line, *LINES[at:]])


def thousands(text, mark):
    return re.sub(r"(?<=[,;])(-?\d)(\d{3}[.,]\d+)", mark, text)


SAVED = {
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "bars": CLEAN.replace(",", " | "),
    "aligned": "# " + CLEAN.replace(",", "   "),
    "decimal commas": COMMAS,
    "decimal commas in quotes": re.sub(r"[^;\n]+", r'"\g<0>"', COMMAS).replace(";", ","),
    "decimal commas and tabs": COMMAS.replace(";", "\t"),
    "thousands": thousands(CLEAN, r'"\1,\2"'),
    "thousands with points": thousands(COMMAS, r"\1.\2"),
    "a byte-order mark": "\ufeff" + CLEAN,
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "Windows-1252": CLEAN.replace("pos", "pos [µm]").replace("ok", "20 °C").encode("cp1252"),
    "Windows line ends": CLEAN.replace("\n", "\r\n"),
    "title rows": "Rig 3, second try\n\n" + CLEAN,
    "title rows from a spreadsheet": "Rig 3;;;;\nRate;50;;;\n;;;;\n" + COMMAS,
    "a line for Excel": "sep=;\n" + COMMAS,
    "comments": "# rig 3\n# gain, 2.5\n# " + CLEAN,
    "units in brackets": "Time (s),pos [mm],vel[m/s],force (N),note\n" + BODY,
    "a row of units": HEADER + "s,mm,m/s,N,\n" + BODY,
    "a row of groups": ",Sensors,,Motor,\n" + CLEAN,
    "trailing commas": CLEAN.replace("\n", ",\n"),
    "trailing commas below the header": HEADER + BODY.replace("\n", ",\n"),
    "R's row numbers": HEADER + "".join(f'"{n}",{x}' for n, x in enumerate(LINES[1:], 1)),
    "blank rows": inserted("\n  \n,,,,\n") + "\n,,,,\n",
    "a comment among the rows": inserted("# paused, 2 s\n"),
    "a last line that is cut short": CLEAN + "4.02,13",
    "a footer": CLEAN + "End of log\n",
    "True and False": CLEAN.replace("ok", "True"),
    "text with commas and line breaks": CLEAN.replace("ok", '"a, b\nc"'),
    "text with a bare comma": CLEAN.replace("ok", "well, ok", 9),
    "text in a few rows": CLEAN.replace(",ok", "", 180),
    "quotes after a space": re.sub(r"[^,\n]+", r' "\g<0>"', CLEAN),
    "text left off": CLEAN.replace(",ok", "", 30),
    "a typographic minus": CLEAN.replace("-", "\N{MINUS SIGN}"),
}


def saved(content, name="log.csv"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def assert_clean(log):
    assert log.episodes.bounds.tolist() == [0, 201]
    np.testing.assert_array_equal(log.episodes.states.T, np.float32([RUN["pos"], RUN["vel"]]))
    np.testing.assert_array_equal(log.episodes.actions[:-1, 0], np.float32(RUN["force"][:-1]))


@pytest.mark.parametrize("time", ["time", "none"])
@pytest.mark.parametrize("way", SAVED)
def test_a_table_reads_alike_however_it_was_saved(way, time):
    assert_clean(load_log(saved(SAVED[way]), **COLUMNS, time=time))


def test_compressed_and_headerless_tables():
    assert_clean(load_log(saved(gzip.compress(CLEAN.encode()), "log.CSV.gz"), **COLUMNS))
    assert_clean(load_log(saved(BODY), states=["column2", "column3"], actions="column4"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (inserted("1.0,12 mm,0,0,ok\n"), r"row 51, column 'pos': '12 mm' is not a plain number"),
        (
            HEADER + '0,"1,234",0,0,ok\n' * 9,
            "the comma in '1,234' could mark decimals or thousands",
        ),
        (HEADER + BODY.replace("ok", "5").replace(".", ",", 90), "row 2: this and 22 more rows"),
        ("time,pos,vel,force\n" + BODY, "the header has 4 names, and the rows have 5"),
        (CLEAN.replace("vel", "speed"), r"no column 'vel' for --states.*time, pos, speed, force"),
        (CLEAN.replace("note", "pos (mm)").replace("pos,", "pos (m),"), "'pos' could be"),
        (HEADER, "holds no rows of numbers"),
        (bytes(range(256)) * 4, r"log\.csv"),
    ],
)
def test_what_is_ambiguous_or_broken_is_named(content, message):
    with pytest.raises(jaxwm.InputError, match=message) as error:
        load_log(saved(content), **COLUMNS)
    assert str(error.value).isprintable()


def test_without_names_the_columns_are_listed():
    with pytest.raises(
        jaxwm.InputError, match=r"--states NAME.*holds: time, pos, \\x1b\[2Jvel, force"
    ):
        jaxwm.load_files(saved(CLEAN.replace("vel", "\x1b[2Jvel")))


def test_an_exact_header_is_no_pattern_and_a_pattern_skips_other_roles():
    saved("t,q[0],q*,q[1],u\n" + BODY.replace("ok", "1"))
    for states, expected in [
        ("q*", ("q*",)),
        ("q[?]", ("q[0]", "q[1]")),
        ("*", ("q[0]", "q*", "q[1]")),
        (["Q[1]", "q[0]"], ("q[1]", "q[0]")),
    ]:
        schema = load_log("log.csv", states=states, actions="u").schema
        assert schema.names.states == tuple(field.name for field in schema.fields) == expected
        assert (schema.names.time, schema.time_step) == ("t", 0.02)


def test_runs_come_from_files_a_column_flags_or_a_repeated_header():
    runs = [table(80, seed) for seed in range(3)]
    for index, run in zip((2, 10, 11), runs, strict=True):
        save_csv(f"logs [new]/run{index}.csv", dict(reversed(run.items())) if index == 10 else run)
    Path("logs [new]/README.txt").write_text("3 runs")
    Path("logs [new]/failed.csv").touch()
    Path("logs [new]/stopped.csv").write_text(HEADER)
    save_csv("logs [new]/settings.csv", {"gain": [1, 2]})
    files = [f"logs [new]/run{index}.csv" for index in (2, 10, 11)]
    whole = {name: np.concatenate([run[name] for run in runs]) for name in runs[0]}
    labels, in_turn = np.repeat(["a", "c", "b"], 81), np.arange(243).reshape(3, 81).T.ravel()
    plain = {"jumps": "keep", "time": "none"}  # so that nothing else can tell the runs apart
    logs = [
        load_log(data, **COLUMNS, **plain | options)
        for data, options in [
            ("logs [new]", {}),
            ("logs*/run*.csv", {}),
            (files, {}),
            (save_csv("a.csv", whole | {"flight": labels}), {"episode": "flight"}),
            (save_csv("b.csv", whole | {"Trial": np.where(whole["time"], "", labels)}), {}),
            (save_csv("c.csv", {k: v[in_turn] for k, v in (whole | {"run": labels}).items()}), {}),
            (save_csv("d.csv", whole | {"done": np.arange(243) % 81 == 80}), {}),
            (saved("".join(Path(save_csv("e.csv", run)).read_text() for run in runs)), {}),
        ]
    ]
    for log in logs:
        assert log.episodes.bounds.tolist() == [0, 81, 162, 243]
        np.testing.assert_array_equal(log.episodes.states[:, 0], np.float32(whole["pos"]))
    assert logs[0].labels == tuple(files) and logs[5].labels[1] == "c.csv, episode c"
    assert "failed.csv, stopped.csv" in logs[0].notes[0] and "settings.csv" in logs[0].notes[1]


def test_a_model_finds_its_columns_in_other_files():
    saved("time,pos [mm],vel,force,episode\n" + BODY)
    schema = jaxwm.load_files("log.csv", states=["pos", "v*"], actions="force").schema
    assert schema.names.states == ("pos [mm]", "vel")
    other = save_csv("other.csv", {"volts": RUN["time"]} | dict(reversed(RUN.items())))
    log = load_log(other, schema)
    assert_clean(log)
    assert log.schema == schema
    np.testing.assert_array_equal(log.stamps, RUN["time"])
    saved("time,pos [m],vel,force,episode\n" + BODY, "metres.csv")
    with pytest.raises(jaxwm.InputError, match=r"no column 'pos \[mm\]'"):
        load_log("metres.csv", schema)
    with pytest.raises(jaxwm.InputError, match=r"metres\.csv gives 'pos' in m, and log\.csv in mm"):
        load_log([other, "log.csv", "metres.csv"], **COLUMNS)


def test_names_and_labels_stay_text_in_a_written_table():
    names = ["=1+1", '@a,"b"', "-x"]
    write_table("out.csv", dict(zip(names, (RUN["pos"], RUN["vel"], ["=cmd"] * 201), strict=True)))
    header, first, *_ = csv.reader(Path("out.csv").read_text().splitlines())
    assert header == [f"'{name}" for name in names] and first[2] == "'=cmd"
    again = load_log("out.csv", states=names[:2])
    np.testing.assert_array_equal(again.episodes.states[:, 0], np.float32(RUN["pos"]))


@pytest.mark.parametrize(
    "way", ["decimal commas", "blank rows", "text with commas and line breaks", "Windows line ends"]
)
def test_a_table_reads_alike_in_small_slabs(way, monkeypatch):
    monkeypatch.setattr("jaxwm.data.readers.text._SLAB_BYTES", 701)
    log = load_log(saved(SAVED[way]), **COLUMNS)
    assert_clean(log)
    assert log.rows[-1] == 202 + 3 * (way == "blank rows")
