"""Charts as inline SVG, for reports and the dashboard.

They need no script, no `style` attribute and no other host. A page includes `stylesheet()` once.
"""

from ulara.charts.bars import bars
from ulara.charts.heat_map import heat_map
from ulara.charts.lines import lines, timeline
from ulara.charts.pages import environment, stylesheet

__all__ = ["bars", "environment", "heat_map", "lines", "stylesheet", "timeline"]
