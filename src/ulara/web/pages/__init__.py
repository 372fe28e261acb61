"""What each page shows. A function here gives the values for the template of the same name."""

from ulara.web.pages.alike import alike
from ulara.web.pages.api import api
from ulara.web.pages.explained import explained
from ulara.web.pages.labels import labels
from ulara.web.pages.overview import overview
from ulara.web.pages.ranker import ranker

__all__ = ["alike", "api", "explained", "labels", "overview", "ranker"]
