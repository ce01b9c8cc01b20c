"""`run --save`, `predict` and `exec`, and the files that they read."""

import gzip
import json
import os
import subprocess
import sys
import unicodedata
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import model_selection as ms
from sklearn.linear_model import Ridge

from commands import RIDGE, TREE, as_json, foldpar
from support import address_of, write_files

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("own_folder")]
SERIAL = ["--jobs", 1, "--folds", 2]


@pytest.fixture(scope="module")
def houses():
    generator = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "ref": [f"00{each}" for each in range(58)] + ["=1+1", "-5"],
            "day": pd.date_range("2024-01-05", periods=60, freq="3D"),
            "city": generator.choice(["Köln", "Le Mans", "07"], 60),
            "area": (generator.random(60) * 4000).round(2),
        }
    )
    is_dear = (table["area"] > 2000) ^ (table["city"] == "07")
    return table.assign(kind=np.where(is_dear, "@dear", "cheap"))


def test_a_saved_winner_predicts_from_any_form_of_the_file(houses):
    write_files(
        ".", {"own.py": "from sklearn.tree import DecisionTreeClassifier as T\nclass Own(T): pass"}
    )
    houses.to_csv("train.csv", index=False, date_format="%d/%m/%Y")
    options = [
        "train.csv",
        "-t",
        "kind",
        "--id",
        "ref",
        "-m",
        "own.py:Own",
        "--grid",
        "max_depth=1,9",
    ]
    as_json(*options, *SERIAL, "--save", "model", "--predictions", "folds.csv")
    folds = pd.read_csv("folds.csv", dtype=str)
    assert list(folds) == ["row", "ref", "fold", "prediction", "p_@dear", "p_cheap", "true"]
    assert list(folds["ref"][[7, 58, 59]]) == ["007", "'=1+1", "-5"]
    assert list(folds["true"].str.lstrip("'")) == list(houses["kind"])

    # Its few dates could start with the month, and its cities could be numbers.
    new = houses[(houses["city"] == "07") & (houses["day"].dt.day <= 12)]
    other = new.drop(columns="kind").iloc[:, ::-1].rename(columns=str.upper).assign(extra="x")
    other.to_csv("new.csv.gz", index=False, sep=";", decimal=",", date_format="%d/%m/%Y")
    Path("own.py").unlink()
    command = ["predict", "model", "new.csv.gz", "--predictions", "out.parquet", "--id", "ref"]
    subprocess.run([sys.executable, "-m", "foldpar", *command], check=True)
    found = pd.read_parquet("out.parquet")
    assert list(found) == ["row", "REF", "prediction", "p_@dear", "p_cheap"]
    assert (list(found["REF"]), list(found["prediction"])) == (list(new["ref"]), list(new["kind"]))
    model = joblib.load("model")
    assert model.estimator[-1].max_depth == 9
    for frame in (houses, pd.read_csv("train.csv")):
        assert_array_equal(model.predict(frame), houses["kind"])

    assert_array_equal(model.predict(new.assign(city=7)), new["kind"])

    houses.drop(columns=["day", "area"]).to_csv("less.csv", index=False)
    houses.assign(area="big").to_csv("odd.csv", index=False)
    for model_file, data, message in [
        ("model", "less.csv", "needs: 'day' and 'area'"),
        ("model", "odd.csv", "'area' must hold numbers, but line 2 has 'big'"),
        ("train.csv", "odd.csv", "not a file that `foldpar run --save` wrote"),
    ]:
        assert (
            message
            in foldpar("predict", model_file, data, "--predictions", "o.csv", status=2).stderr
        )


def test_truth_values_and_new_categories_in_another_form():
    members = ["true", "false"] * 10
    table = pd.DataFrame({"member": members, "city": list("abcde") * 4, "y": ["in", "out"] * 10})
    table.to_csv("data.csv", index=False)  # pandas reads booleans from it
    table.to_excel("data.xlsx", index=False)  # and text from this
    for train, new in [("data.csv", "data.xlsx"), ("data.xlsx", "data.csv")]:
        as_json(train, "-t", "y", "-m", TREE, *SERIAL, "--save", "model")
        assert "category" not in foldpar("predict", "model", new, "--predictions", "o.csv").stdout
        assert_array_equal(pd.read_csv("o.csv")["prediction"], table["y"])
        assert_array_equal(joblib.load("model").predict(pd.read_csv("data.csv")), table["y"])
    table.replace({"c": "z", "in": "In "}).to_csv("new.csv", index=False)
    said = foldpar("predict", "model", "new.csv", "--predictions", "o.csv").stdout
    assert "'city' has a category that training did not, in 4 rows: such as 'z' on line 4" in said
    assert_array_equal(pd.read_csv("o.csv")["true"], table["y"])


def test_an_empty_line_does_not_change_what_a_program_reads():
    rows = [f"{2**60 + each},{each or ''},{each % 2 == 0},{each % 3}" for each in range(12)]
    Path("data.csv").write_text("\n".join(["key,age,member,y", *rows, "", ""]))
    copy = "import sys; open('seen.csv', 'a').write(open(sys.argv[1]).read()); print(1)"
    foldpar("exec", "data.csv", "-t", "y", *SERIAL, "--", sys.executable, "-Sc", copy, "{test}")
    assert set(Path("seen.csv").read_text().split()) == {"key,age,member,y", *rows}


@pytest.mark.parametrize(("word", "end"), [("a", ","), ("a\tb", ""), ("a &amp; b", "")])
def test_stray_separators_in_a_file_without_a_header(word, end):
    rows = [f"{word if each == 0 else 'a'},{each},{2 * each}{end}" for each in range(10)]
    Path("data.csv").write_text("\n".join(rows))
    options = ["data.csv", "--no-header", "--drop", 0, "-m", RIDGE, "-p", "alpha=0", *SERIAL]
    as_json(*options, "-t", -1, "--save", "model")
    foldpar("predict", "model", "data.csv", "--predictions", "out.csv")
    assert_allclose(pd.read_csv("out.csv")["prediction"], 2 * np.arange(10), atol=1e-9)


def test_a_last_column_that_starts_late_keeps_its_number():
    rows = (f"{each},{each % 3},{2 * each if each >= 110 else ''}\n" for each in range(120))
    Path("data.csv").write_text("".join(rows))
    assert as_json("data.csv", "--no-header", "-t", 2, "-m", RIDGE, *SERIAL)["rows"] == 10


def test_a_small_table_with_text_begins_in_the_caller(houses):
    houses.to_csv("data.csv", index=False)
    command = ["run", "data.csv", "-t", "kind", "--id", "ref", "-m", TREE, "-k", "2", "--json"]
    printed = subprocess.check_output([sys.executable, "-m", "foldpar", *command])
    assert json.loads(printed)["run"]["where"].startswith("in the caller")


def test_an_empty_last_column_is_not_guessed_at():
    Path("data.csv").write_text("".join(f"{each},{each % 3},{each % 4}\n" for each in range(10)))
    as_json("data.csv", "--no-header", "-t", 0, "-m", RIDGE, *SERIAL, "--save", "model")
    Path("new.csv").write_text("1,2,\n0,3,\n")
    said = foldpar("predict", "model", "new.csv", "--predictions", "out.csv", status=2).stderr
    assert "either '2' is empty or the file has only 2 columns" in said


def test_a_file_without_a_header(diabetes):
    X, y = diabetes[0][:, :3].round(4), diabetes[1]
    np.savetxt("data.csv", np.column_stack([X, y]), "%g", ",")
    for target, message in [
        (75, "seems to have no header"),
        (151, "--no-header"),
        (3, "--no-header"),
    ]:
        assert message in foldpar("run", "data.csv", "-t", target, status=2).stderr
    assert "0 to 3" in foldpar("run", "data.csv", "-t", 4, "--no-header", status=2).stderr
    found = as_json("data.csv", "-t", 3, "--no-header", "-m", RIDGE, *SERIAL, "--save", "model")
    expected = ms.cross_val_score(Ridge(), X, y, cv=ms.KFold(2, shuffle=True, random_state=0))
    assert_allclose(found["metrics"]["score"]["folds"], expected)
    np.savetxt("new.txt", X, "%9.4f")
    foldpar("predict", "model", "new.txt", "--separator", "blank", "--predictions", "out.csv")
    assert_allclose(pd.read_csv("out.csv")["prediction"], Ridge().fit(X, y).predict(X))


@pytest.mark.parametrize(
    ("first", "row", "target", "is_header"),
    [
        ("5.1,3.5,setosa", "4.9,{},setosa", "setosa", False),
        ("M,0.45,15", "F,0.{},7", "15", False),
        ("0,1,2", "7,{},9", "2", True),
        ("country,2019,2020", "Peru,3,{}", "2020", True),
        ("400,410,label", "3,{},a", "label", True),
    ],
)
def test_a_row_of_data_is_not_taken_for_the_header(first, row, target, is_header):
    Path("data.csv").write_text("\n".join([first, *map(row.format, range(1, 9))]))
    said = foldpar("run", "data.csv", "-t", target, "--folds", 99, status=2).stderr
    assert ("8 rows with a target" if is_header else "seems to have no header") in said


def arff(table):
    rows = (f"'{e.day:%Y-%m-%d}','{e.city}',{e.area},'{e.kind}'" for e in table.itertuples())
    return "\n".join(
        [
            "% Houses\n@relation houses\n@attribute day date 'yyyy-MM-dd'",
            "@attribute city {'Köln','Le Mans','07'}\n@attribute area numeric",
            "@attribute kind {'@dear','cheap'}\n@data",
            *rows,
        ]
    )


def respelt(table):
    city = table["city"].map(lambda e: unicodedata.normalize("NFD", e).replace(" ", "\u00a0"))
    return table.assign(city=city.where(table.index % 2 == 0, table["city"]))


FORMS = {
    "data.csv.gz": lambda table, name: table.to_csv(name, index=False),
    "data.csv.xz": lambda table, name: table.to_csv(name, index=False),
    "data.zip": lambda table, name: table.to_csv(name, index=False, sep=";"),
    "data.arff.gz": lambda table, name: Path(name).write_bytes(gzip.compress(arff(table).encode())),
    "blank.txt": lambda table, name: table.to_csv(name, index=False, sep=" "),
    "accents.csv": lambda table, name: respelt(table).to_csv(name, index=False),
    "accents.parquet": lambda table, name: respelt(table).to_parquet(name),
}


@pytest.mark.parametrize("name", FORMS)
def test_other_forms_read_alike(name, houses):
    def read(name, *more):
        options = [name, "-t", "kind", *more, *SERIAL, "--", sys.executable, "-Sc"]
        copy = "import shutil, sys; shutil.copy(sys.argv[1], 'seen.csv'); print(1)"
        foldpar("exec", *options, copy, "{train}")
        return Path("seen.csv").read_text("utf-8")

    table = houses.drop(columns="ref")
    table.to_csv("clean.csv", index=False)
    FORMS[name](table, name)
    assert read(name, *["--separator", "blank"] * (name == "blank.txt")) == read("clean.csv")


@pytest.mark.parametrize("row", [0, 5])
@pytest.mark.parametrize("name", ["data.csv", "data.xlsx"])
@pytest.mark.parametrize("form", ["%Y-%m-%d", "%d.%m.%Y", None])
def test_a_serial_number_among_dates_is_refused(houses, row, name, form):
    days = houses["day"].dt.strftime(form) if form else houses["day"]
    table = houses[["area", "kind"]].assign(
        day=days.astype(object).mask(houses.index == row, 45300)
    )
    (table.to_csv if name.endswith("csv") else table.to_excel)(name, index=False)
    said = foldpar("run", name, "-t", "kind", status=2).stderr
    assert f"holds dates, but line {row + 2} has '45300'" in said


def test_every_dropped_row_is_reported():
    rows = "".join(f"{each},a,{each % 7}\n" for each in range(20))
    Path("data.csv").write_text(f"Survey\n\nx,z,y\n{rows}5,b,\nnote\nx,z,y\nTotal,,57\n")
    options = ["data.csv", "-t", "y", "--drop", "z", "-m", RIDGE, *SERIAL]
    assert as_json(*options)["dropped_rows"] == {
        "above the header": [1],
        "with the header again": [26],
        "with only one value": [25],
        "of totals": [27],
        "without a target": [24],
    }
    assert "Left out 1 row with only one value: line 25." in foldpar("run", *options).stdout


def test_a_damaged_archive():
    Path("data.csv.gz").write_bytes(gzip.compress(b"x,y\n" + b"1,2\n" * 99)[:-9])
    assert "cut short" in foldpar("run", "data.csv.gz", "-t", "y", status=2).stderr


PROGRAM = """
    import csv, json, pathlib, sys

    train, test = (list(csv.DictReader(open(each, encoding="utf-8"))) for each in sys.argv[1:3])
    shrink, fold, folder, out, literal = sys.argv[3:]
    assert list(train[0]) == ["ref", "day", "city", "area", "kind"] and literal == "$HOME;{x}"
    pathlib.Path(folder, "shrink").write_text(shrink)
    guess = float(shrink) * sum(float(each["area"]) for each in train) / len(train)
    pathlib.Path(out).write_text("prediction\\n" + f"{guess}\\n" * len(test))
    print("training")
    errors = [abs(float(each["area"]) - guess) for each in test]
    print(json.dumps({"error": sum(errors) / len(errors), "fold": int(fold)}))
"""


def test_any_program_is_a_fold(houses, backend):
    write_files(".", {"my train.py": PROGRAM})
    houses.to_csv("data.csv", index=False)
    where = (
        ["--backend", backend] if isinstance(backend, str) else ["--scheduler", address_of(backend)]
    )
    options = [
        "data.csv",
        "-t",
        "area",
        "--id",
        "ref",
        "--folds",
        2,
        "--grid",
        "s=1e-1,1.00",
        *where,
    ]
    options += [
        "--metric",
        "error",
        "--minimize",
        "--json",
        "--checkpoint",
        "runs",
        "--predictions",
        "p.csv",
    ]
    program = [
        "my train.py",
        "{train}",
        "{test}",
        "{s}",
        "{fold}",
        "{dir}",
        "{predictions}",
        "$HOME;{x}",
    ]

    def run():
        return json.loads(foldpar("exec", *options, "--", sys.executable, "-S", *program).stdout)

    area, found = houses["area"].to_numpy(), run()
    splits = ms.KFold(2, shuffle=True, random_state=0).split(area)
    expected = [np.abs(area[test] - area[train].mean()).mean() for train, test in splits]
    assert_allclose(found["metrics"]["error"]["folds"], expected)
    assert (found["best_params"], found["metrics"]["fold"]["folds"]) == ({"s": 1}, [0, 1])
    assert {each.read_text() for each in Path().glob("runs/folders/*/*/shrink")} == {"1e-1", "1.00"}
    written = pd.read_csv("p.csv")
    assert_allclose((written["prediction"] - written["true"]).abs().mean(), np.mean(expected))
    assert run()["run"]["n_reused"] == 4
    write_files(".", {"my train.py": PROGRAM.replace("abs(", "2 * abs(")})
    assert_allclose(run()["metrics"]["error"]["folds"], 2 * np.array(expected))


def test_what_is_no_score_fails_its_fold_and_is_shown():
    code = "import sys, time; n = int(sys.argv[1]); time.sleep(99 * (n == 3)); "
    code += "print(['1', '[1] 0.9', '2', '3'][n]); sys.exit('broken' if n == 2 else 0)"
    options = ["iris", "--folds", 4, "--fold-timeout", 20 if sys.platform == "win32" else 2]
    options.append("--json")
    done = foldpar("exec", *options, "--", sys.executable, "-Sc", code, "{fold}", status=1)
    printed, broken, slow = json.loads(done.stdout)["failures"]
    assert "[1] 0.9" in printed["message"]
    assert "[1] 0.9" in done.stderr
    assert ("status 1" in broken["message"], "broken" in broken["message"]) == (True, True)
    assert slow["kind"] == "timeout"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--", "python train.py"], "No shell"),
        (["--grid", "rate=1,2", "--", sys.executable, "{rat}"], "no {rate}"),
        (["--grid", "seed=1,2", "--", sys.executable, "{seed}"], "another name"),
        (["--predictions", "p.csv", "--", sys.executable], "pass {predictions}"),
    ],
)
def test_a_mistake_is_refused_before_any_fold(arguments, message):
    assert message in foldpar("exec", "iris", *arguments, status=2).stderr
    assert os.listdir() == []


def test_times_with_a_gap(houses):
    houses.drop(columns="ref").sample(frac=1, random_state=0).to_csv("data.csv", index=False)
    code = "import sys, csv, datetime as d; a, b = ([d.date.fromisoformat(r['day']) for r in "
    code += "csv.DictReader(open(p, encoding='utf-8'))] for p in sys.argv[1:]); "
    code += "print((min(b) - max(a)).days)"
    options = ["data.csv", "-t", "kind", "--time", "day", "--gap", "10D", *SERIAL, "--json"]
    done = foldpar("exec", *options, "--", sys.executable, "-Sc", code, "{train}", "{test}")
    assert json.loads(done.stdout)["metrics"]["score"]["folds"] == [12, 12]


def test_a_grid_with_several_scores_needs_a_metric():
    program = [sys.executable, "-Sc", "import json; print(json.dumps(dict(a=1, b=2)))", "{s}"]
    done = foldpar("exec", "iris", *SERIAL, "--grid", "s=1,2", "--", *program, status=2)
    assert "scores ['a', 'b']. Name one with --metric." in " ".join(done.stderr.split())
