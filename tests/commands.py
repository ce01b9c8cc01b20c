"""Run the command in this process."""

import json
import warnings

from typer.testing import CliRunner

from foldpar.cli.app import app

TREE = "sklearn.tree.DecisionTreeClassifier"
RIDGE = "sklearn.linear_model.Ridge"


def foldpar(*arguments, status=0):
    with warnings.catch_warnings():
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def as_json(*arguments, **options):
    return json.loads(foldpar("run", *arguments, "--json", **options).stdout)
