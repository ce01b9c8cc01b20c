"""The `foldpar` command."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn import model_selection as ms
from sklearn.tree import DecisionTreeClassifier

from commands import RIDGE, TREE, as_json, foldpar
from foldpar import machine
from foldpar.cli.cells import typed
from foldpar.cli.models import literal, split_values

pytestmark = pytest.mark.usefixtures("own_folder")


@pytest.fixture(scope="module")
def table():
    generator = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "day": pd.date_range("2024-01-05", periods=40, freq="3D"),
            "city": generator.choice(["Köln", "Paris"], 40),
            "area": (generator.random(40) * 4000).round(2),
            "change": generator.normal(size=40).round(3),
        }
    )
    table.loc[3, "change"] = np.nan
    return table.assign(price=(table["area"] / 100 + generator.normal(size=40)).round(2))


def test_scores_equal_the_librarys(iris, client):
    cv = ms.StratifiedKFold(4, shuffle=True, random_state=7)
    expected = ms.cross_val_score(DecisionTreeClassifier(max_depth=2, random_state=7), *iris, cv=cv)
    options = ["iris", "-m", TREE, "-p", "max_depth=2", "--folds", 4, "--random-state", 7]
    for where in (["--jobs", 1], ["--backend", "local"], ["--scheduler", client.scheduler.address]):
        score = as_json(*options, *where)["metrics"]["score"]
        assert_array_equal(score["folds"], expected)
        assert (score["mean"], score["variance"]) == pytest.approx(
            (expected.mean(), expected.var(ddof=1))
        )


def edited(edit, **options):
    def save(table):
        with open("data.csv", "w", newline="", encoding="utf-8") as file:
            file.write(edit(table.to_csv(index=False, **options)))
        return "data.csv"

    return save


def saved_by(name, save):
    return lambda table: save(table, name) or name


FORMS = {
    "decimal commas": edited(str, sep=";", decimal=",", date_format="%d.%m.%Y"),
    "tabs": edited(str, sep="\t"),
    "windows": edited(lambda text: "\ufeff" + text.replace("\n", "\r\n")),
    "title": edited(lambda text: "Houses,price\nprice,,,,\n\n" + text + "\nSource: our survey\n"),
    "empty rows": edited(lambda text: text.replace("\n", "\n\n,,,,\n")),
    "spaces": edited(lambda text: text.replace(",", " , ")),
    "letter case": edited(lambda text: text.replace("price", "PRICE")),
    "repeated header": edited(lambda text: text + text.splitlines()[0]),
    "missing marks": edited(str, na_rep="?"),
    "thousands": lambda table: edited(str)(table.assign(area=table["area"].map("${:,.2f}".format))),
    "saved index": saved_by("data.csv", pd.DataFrame.to_csv),
    "parquet": saved_by("data.parquet", pd.DataFrame.to_parquet),
    "workbook": saved_by("data.xlsx", lambda t, name: t.to_excel(name, index=False, startrow=2)),
}


@pytest.mark.parametrize("form", FORMS)
def test_files_as_people_save_them(table, form):
    options = ["--target", "price", "-m", RIDGE, "--folds", 2, "--jobs", 1]
    clean = as_json(edited(str)(table), *options)["metrics"]["score"]["folds"]
    assert as_json(FORMS[form](table), *options)["metrics"]["score"]["folds"] == clean


@pytest.mark.parametrize(
    ("content", "message", "fix"),
    [
        ("x,y\n" + "é,1\ne,2\n" * 5, "--encoding cp1252", ["--encoding", "cp1252"]),
        ("x;y\n" + "1,234;1\n2,500;2\n" * 5, "decimals or thousands", ["--decimal", ","]),
        ("x,y\n" + "1,1\n2,2\n" * 5 + "oops,1\n", "line 12 has 'oops'", ["--missing", "oops"]),
        ("x,y\n" + "1,1\n2,2\n" * 5 + "5more,1\n", "--text 'x'", ["--text", "x"]),
        (
            "x,y\n" + "01/02/2024,1\n03/04/2024,2\n" * 5,
            "day or the month",
            ["--date-format", "%d/%m/%Y"],
        ),
    ],
    ids=["encoding", "decimal", "stray word", "category", "date"],
)
def test_an_unclear_file_gets_the_option_that_settles_it(tmp_path, content, message, fix):
    (tmp_path / "data.csv").write_bytes(content.encode("cp1252"))
    options = ["run", "data.csv", "-t", "y", "-m", TREE, "--jobs", 1]
    assert message in foldpar(*options, status=2).stderr
    assert "5 folds" in foldpar(*options, *fix).stdout


@pytest.mark.parametrize("name", ["twice.csv", "twice.xlsx"])
@pytest.mark.parametrize(
    "options", [("--target", "price"), ("--target", "area", "--drop", "price")]
)
def test_a_repeated_column_cannot_slip_in_as_a_feature(name, options):
    table = pd.DataFrame(np.arange(60).reshape(20, 3), columns=["price", "area", "price"])
    (table.to_csv if name.endswith("csv") else table.to_excel)(name, index=False)
    assert (
        "More than one column is named 'price'" in foldpar("run", name, *options, status=2).stderr
    )


@pytest.mark.parametrize("names", [[1, 2], ["no", "yes"]], ids=str)
def test_class_weights_go_by_the_files_own_classes(cancer, names):
    X, y = cancer[0][:, :2], np.take(names, cancer[1])
    pd.DataFrame(X).assign(y=y).to_csv("data.csv", index=False)
    weights, options = {names[0]: 10}, ["data.csv", "-t", "y", "-m", TREE, "-p", "max_depth=2"]
    tree = DecisionTreeClassifier(max_depth=2, class_weight=weights, random_state=0)
    expected = ms.cross_val_score(tree, X, y, cv=ms.StratifiedKFold(shuffle=True, random_state=0))
    for option in ("--param", "--grid"):
        found = as_json(*options, "--jobs", 1, option, f"class_weight={weights}")
        assert_array_equal(found["metrics"]["score"]["folds"], expected)
    assert found["best_params"] == {"class_weight": str(weights)}
    assert "no class '0'" in foldpar("run", *options, "-p", "class_weight={0:2}", status=2).stderr


@pytest.mark.parametrize("name", ["data.csv", "data.xlsx"])
@pytest.mark.parametrize(
    ("classes", "options", "n_classes"),
    [
        (["AA", "Aa", "aa"], [], 3),
        (["Yes", "yes", "no"], [], 2),
        (["s\u00ed", "si\u0301", "no"], [], 2),
        (["Yes", "yes", "no"], ["--text", "y"], 3),
        (["NA", "EU", "AS"], ["--text", "y"], 3),
    ],
)
def test_classes_that_look_alike_or_missing(name, classes, options, n_classes):
    table = pd.DataFrame({"x": range(30), "y": classes * 10})
    (table.to_csv if name.endswith("csv") else table.to_excel)(name, index=False)
    out = foldpar("run", name, "-t", "y", "-m", TREE, "-j", 1, *options).stdout
    assert f"taken for classes: {n_classes}" in out
    assert "of 30 rows" in out


@pytest.mark.parametrize("first", [1955, 1990, 2020])
def test_two_digit_years_stay_in_order(first):
    days = pd.Series(pd.date_range(f"{first}-01-20", periods=45, freq="365D"))
    assert list(typed(days.dt.strftime("%d/%m/%y"), ".", "%d/%m/%y")) == list(days)


def test_scores_that_are_nan_are_no_success_and_predictions_follow_their_suffix():
    pd.DataFrame({"x": range(6), "y": np.linspace(0, 1, 6)}).to_csv("data.csv", index=False)
    options = ["data.csv", "-t", "y", "-m", RIDGE, "-j", 1, "--predictions"]
    foldpar("run", *options, "out.parquet", "--folds", 6, status=1)
    assert list(pd.read_parquet("out.parquet")["row"]) == list(range(6))
    assert "no workbook" in foldpar("run", *options, "out.xlsx", status=2).stderr


def test_a_row_of_totals_is_left_out():
    rows = "".join(f"{each},{2 * each}\n" for each in range(30))
    Path("data.csv").write_text(f"x,y\n{rows}Total,870\n")
    out = foldpar("run", "data.csv", "-t", "y", "-m", RIDGE, "-j", 1).stdout
    assert "Left out 1 row of totals: line 32." in out
    assert "0 to 58" in out


def test_it_says_what_it_read_and_aligns_predictions(table):
    labelled = table.assign(dear=np.where(table["price"] > 20, "yes", "no")).sample(
        frac=1, random_state=0
    )
    labelled.iloc[[2, 5], -1] = None
    labelled.to_csv("data.csv", index=False)
    options = [
        "-m",
        TREE,
        "--drop",
        "change",
        "--predictions",
        "out.csv",
        "--plot",
        "out.png",
        "-j",
        1,
    ]
    said = foldpar("run", "data.csv", "-t", "dear", "--time", "day", "-k", 2, *options).stdout
    assert "Read 40 rows of data.csv. Columns: 2 number, 1 category (city), 1 date (day)." in said
    assert "Left out 2 rows without a target" in said
    assert "taken for classes: 2" in said
    assert "Seed: 0" in said
    out = pd.read_csv("out.csv").set_index(labelled.index)
    tested = out["prediction"].notna()
    assert list(out["row"]) == list(range(40))
    assert not tested.iloc[[2, 5]].any()
    assert labelled["day"][tested].min() > labelled["day"][~tested & labelled["dear"].notna()].max()
    assert (out["prediction"] == labelled["dear"])[tested].mean() > 0.85


def test_groups_are_kept_apart():
    ids = np.arange(60) // 3
    pd.DataFrame({"id": ids, "x": ids, "y": ids % 2}).to_csv("data.csv", index=False)
    options = ["data.csv", "-t", "y", "-m", TREE, "-j", 1]
    assert as_json(*options, "--drop", "id")["metrics"]["score"]["mean"] > 0.8
    assert as_json(*options, "--group", "id")["metrics"]["score"]["mean"] < 0.5


def test_a_search_with_a_model_from_a_file_and_its_status(tmp_path):
    (tmp_path / "my_models.py").write_text(
        "from sklearn.tree import DecisionTreeClassifier\n"
        "class Mine(DecisionTreeClassifier): pass\n"
        "def build(): return Mine()"
    )
    options = [
        "wine",
        "-m",
        "my_models.py:build",
        "--grid",
        "max_depth=1,None",
        "--checkpoint",
        "runs",
    ]
    options += ["--metric", "f1_macro", "--metric", "accuracy", "--repeats", 2]
    first = as_json(*options)
    del sys.modules["my_models"]  # as in a new process
    second = as_json(*options, "--race")
    assert first["best_params"] == second["best_params"] == {"max_depth": None}
    assert list(first["metrics"]) == ["f1_macro", "accuracy"]
    assert second["run"]["n_reused"] == second["run"]["n_fits"] < 20
    assert "20 of 20 fits stored" in foldpar("status", "runs").stdout


def test_models_are_compared():
    found = as_json("iris", "-m", "sklearn.dummy.DummyClassifier", "-m", TREE)
    assert found["ranking"] == ["DecisionTreeClassifier", "DummyClassifier"]
    assert found["differences"]["DummyClassifier"]["p_adjusted"] < 0.01


def test_the_default_model_follows_the_target():
    assert as_json("diabetes", "-p", "max_iter=3")["model"] == "HistGradientBoostingRegressor"


@pytest.mark.slow
def test_failed_folds_have_their_own_status():
    found = as_json("iris", "-m", "sklearn.svm.SVC", "--metric", "neg_log_loss", status=1)
    assert found["metrics"]["neg_log_loss"]["mean"] is None
    assert len(found["failures"]) == 5
    failing = [
        "run",
        "diabetes",
        "-m",
        "sklearn.naive_bayes.MultinomialNB",
        "--task",
        "classes",
        "-k",
        2,
    ]
    assert "No fold gave a score" in foldpar(*failing, status=1).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["iris", "--target", "targte"], "Did you mean 'target'"),
        (["iris", "-m", TREE, "-p", "max_dept=2"], "Did you mean 'max_depth'"),
        (["iris", "-m", TREE, "--grid", "max_depth=1,-1"], "Got -1"),
        (["iris", "-m", "sklearn.svm.SCV"], "'SVC'"),
        (["iris", "-m", "absent.py:build"], "no file 'absent.py'"),
        (["iris", "--metric", "acuracy"], "Did you mean 'accuracy'"),
        (["iris", "--predictions", "absent/out.csv"], "Cannot write"),
        (["iris", "--race"], "needs a --grid"),
        (["irsi"], "Did you mean 'iris'"),
    ],
)
def test_a_mistake_gets_a_sentence(arguments, message):
    assert message in foldpar("run", *arguments, status=2).stderr


def test_a_file_too_large_for_memory_is_refused_unread(table, monkeypatch):
    monkeypatch.setattr(machine, "free_memory", lambda: 100)
    for form in ("tabs", "parquet", "workbook"):
        assert "too large" in foldpar("run", FORMS[form](table), "-t", "price", status=2).stderr


def test_values_are_literals_and_never_evaluated():
    text = "1,0.5,None,true,sqrt,(8, 4),'a,b',__import__('os')"
    assert list(map(literal, split_values(text))) == [
        1,
        0.5,
        None,
        True,
        "sqrt",
        (8, 4),
        "a,b",
        "__import__('os')",
    ]


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True)


def test_json_is_alone_on_standard_output_however_loud_the_model():
    done = python(
        "-m", "foldpar", "run", "iris", "-m", "sklearn.svm.SVC", "-p", "verbose=True", "--json"
    )
    assert json.loads(done.stdout)["rows"] == 150
    assert "LibSVM" in done.stderr


def test_help_loads_no_numerical_library():
    done = python("-X", "importtime", "-m", "foldpar", "--help")
    assert "status" in done.stdout
    assert "numpy" not in done.stderr


def test_without_the_extra_it_says_what_to_install():
    source = "import sys; sys.modules['pandas'] = None; from foldpar.cli.app import main; main()"
    done = python("-c", source, "run", "iris")
    assert (done.returncode, 'pip install ".[cli]"' in done.stderr) == (2, True)


@pytest.mark.slow
@pytest.mark.heavy
def test_bench(tmp_path):
    said = foldpar("bench", "iris", "-m", TREE, "--plot", "bench.png").stdout
    assert said.count(" equal") == 4
    assert "foldpar on Dask" in said
    assert (tmp_path / "bench.png").stat().st_size > 0
