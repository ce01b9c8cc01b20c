import dataclasses
import json
import os
from importlib import resources
from pathlib import Path

HERE = os.path.dirname(__file__)
DEFAULTS = json.loads(resources.files("churn").joinpath("data/defaults.json").read_text())


@dataclasses.dataclass(slots=True)
class Config:
    model: str = "linear"
    penalty: float = 1.0
    weights: Path = Path(HERE, "data", "weights.csv")


CFG = Config()
