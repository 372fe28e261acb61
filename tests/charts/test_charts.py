import math
from xml.etree.ElementTree import fromstring

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.cluster.hierarchy import linkage, to_tree

from ulara.charts import bars, heat_map, lines, timeline
from ulara.charts.axis import axis

MARKUP = '<b title="x">&'


def titles(chart, tag):
    return [each.findtext("title") for each in fromstring(chart).iter(tag) if len(each)]


@given(st.integers(-(10**6), 10**6), st.integers(0, 10**6), st.sampled_from([1e-6, 1e-3, 1]))
def test_an_axis_covers_its_range_with_a_few_ticks(start, span, unit):
    low, high = start * unit, (start + span) * unit
    found = axis(low, high)
    assert 0 <= found.percent(low) <= found.percent(high) <= 100
    assert 2 <= len(found.ticks) <= 7


def test_a_line_has_gaps_where_values_are_unknown():
    chart = lines([0, 1, 2, 3, 4], {"a": [0, 1, None, math.nan, 0.5]}, label="Weights")
    assert [path.get("d") for path in fromstring(chart).iter("path")] == ["M0,100 25,0h0M100,50h0"]


@pytest.mark.parametrize(("count", "panels"), [(3, 1), (60, 60)])
def test_many_series_get_a_panel_each(count, panels):
    series = {f"{MARKUP}{number}": [0.1, 0.2] for number in range(count)}
    chart = fromstring(lines([1, 2], series, label=MARKUP, marked=[f"{MARKUP}1"]))
    assert len(chart.findall(".//svg[@role='img']")) == panels
    assert [name.text for name in chart.iter("bdi")] == list(series)
    marked = [each for each in chart.iter() if "marked" in each.get("class", "")]
    assert marked[-1].findtext(".//bdi") == f"{MARKUP}1"


def test_a_heat_map_puts_alike_names_together_and_leaves_the_unknown_blank():
    likeness = [[1, 0.1, 0.9], [0.1, 1, None], [0.9, None, 1]]
    chart = heat_map([MARKUP, "odd", "twin"], likeness, label="Overlap")
    assert titles(chart, "text")[::2].index("odd") != 1
    assert f"{MARKUP} and twin: 0.90" in titles(chart, "rect")
    assert len(titles(chart, "rect")) == 4


@pytest.mark.parametrize("size", [2, 5, 30])
def test_a_heat_map_keeps_each_of_scipys_clusters_together(size):
    upper = np.triu(np.random.default_rng(size).random((size, size)), 1)
    chart = heat_map(list(map(str, range(size))), (upper + upper.T).tolist(), label="Overlap")
    order = list(map(int, filter(None, titles(chart, "text"))))[::2]
    assert sorted(order) == list(range(size))
    for cluster in to_tree(linkage(1 - upper[np.triu_indices(size, 1)], "average"), True)[1]:
        places = list(map(order.index, cluster.pre_order()))
        assert max(places) - min(places) + 1 == len(places)


def test_bars_fall_from_gain_to_loss_on_either_side_of_zero():
    chart = bars({"worse": -0.1, MARKUP: 0.4}, label="Gains")
    assert titles(chart, "rect") == [f"{MARKUP}: +0.400", "worse: -0.100"]
    shapes = [(each.get("y"), each.get("height")) for each in fromstring(chart).iter("rect")]
    assert shapes == [("0.00%", "80.00%"), ("80.00%", "20.00%")]


def test_very_many_bars_are_sampled_with_both_ends():
    drawn = titles(bars({str(number): number for number in range(5000)}, label="Gains"), "rect")
    assert (len(drawn), drawn[0], drawn[-1]) == (200, "4999: +4999.000", "0: +0.000")


def test_no_data_is_said_in_words():
    for chart in (lines([], {}, label="X"), heat_map([], [], label="X"), bars({}, label="X")):
        assert "X: nothing to show yet" in chart


def test_a_timeline_has_round_times_and_colours_only_the_marked_of_many():
    series = {f"{MARKUP}{number}": [0.1, 0.2] for number in range(20)}
    chart, sparks = timeline([30, 290], series, label="X", y_text=str, marked=[f"{MARKUP}7"])
    texts = [each.text for each in fromstring(chart).iter("text")]
    assert texts[-5:] == ["00:01", "00:02", "00:03", "00:04", "UTC"]
    assert [name.text for name in fromstring(chart).iter("bdi")] == [f"{MARKUP}7"]
    assert len(titles(chart, "path")) == len(sparks) == 20


def test_noise_below_zero_adds_no_interval_and_history_is_not_quoted_as_the_present():
    chart, _ = timeline([0, 9], {"a": [-0.001, 0.25]}, label="X", y_text="{:g}".format, marked=[])
    assert fromstring(chart).findtext(".//text") == "0"
    assert "".join(fromstring(chart).find(".//li").itertext()).strip() == "a"


def test_bars_can_share_a_scale():
    chart = bars({"q": 0.1}, label="Gains", covering=[-0.1, 0.4])
    assert fromstring(chart).find(".//rect").get("height") == "20.00%"


def test_a_timeline_breaks_at_gaps_and_keeps_a_dip_among_dense_points():
    times, values = [0, 1000, 5000, 9998, 9999, 10_000], [1, 1, 1, 0, 0.5, 1]
    chart, _ = timeline(times, {"a": values}, label="X", y_text=str, marked=[], gaps=[[1000, 5000]])
    assert fromstring(chart).find(".//path").get("d") == "M0,0 10,0h0M50,0 100,50h0"
