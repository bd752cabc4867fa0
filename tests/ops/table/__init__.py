"""The op table: each module here lists `CASES`, and every generic test runs all of them."""

import importlib
import pkgutil


def all_cases():
    names = [module.name for module in pkgutil.iter_modules(__path__) if module.name != "case"]
    return [case for name in names for case in importlib.import_module(f"{__name__}.{name}").CASES]
