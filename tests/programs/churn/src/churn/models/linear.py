from sklearn.linear_model import Ridge

from ..config import CFG, DEFAULTS


def build(config=CFG):
    return Ridge(config.penalty / DEFAULTS["shrink"])
