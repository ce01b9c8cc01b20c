import importlib


def build(name):
    return importlib.import_module(f"{__name__}.{name}").build()
