"""The symptoms. Each module here registers its own."""

import pkgutil
from importlib import import_module

from ulara.monitor.symptom import SYMPTOMS

__all__ = ["SYMPTOMS"]

for _module in pkgutil.iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")
