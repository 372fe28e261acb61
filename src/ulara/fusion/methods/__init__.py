"""The fusion methods. Each module here registers its own, and so does each installed plug-in."""

import pkgutil
from importlib import import_module
from importlib.metadata import entry_points

from ulara.fusion.method import build

__all__ = ["build"]

for _module in pkgutil.iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")
for _plugin in entry_points(group="ulara.methods"):
    _plugin.load()
