"""A report as one HTML file that needs nothing else."""

from importlib.resources import files

from markupsafe import Markup

from ulara import charts
from ulara.replay.compare.report import Report, StreamReport
from ulara.replay.compare.tables import fault_notice, tables


def page(report: Report) -> str:
    """Return the whole document."""
    streams = [
        {
            "name": name,
            "report": stream,
            "fault_notice": fault_notice(stream) if stream.fault else "",
            "tables": tables(stream, report.k),
            "weights": _weights(stream),
            "overlap": _overlap(stream),
            "gains": _gains(stream) if stream.found_relevant else {},
        }
        for name, stream in report.streams.items()
    ]
    template = charts.environment("ulara.replay.compare").get_template("report.html")
    style = charts.stylesheet() + Markup(
        files(__package__).joinpath("report.css").read_text("utf-8")
    )
    return template.render(
        report=report, streams=streams, stylesheet=style, measured=_measured(report)
    )


def _measured(report: Report) -> str:
    if not report.topics.scored:
        return ""
    measuring = report.measuring
    parts = [
        f"Topics scored: {report.topics.scored:,}. Relevant from grade {measuring.relevance_level}."
    ]
    if measuring.as_trec_eval:
        parts.append("Topics and depth are trec_eval's.")
    if measuring.drop_query_id:
        parts.append("A result with its query's id is passed over.")
    return " ".join(parts)


def _weights(stream: StreamReport) -> dict[str, Markup]:
    return {
        name: charts.lines(
            history.requests,
            history.weights,
            label=f"Weights of {name}",
            y_text="{:.1%}".format,
            marked=stream.fault.broken if stream.fault else (),
        )
        for name, method in stream.methods.items()
        if (history := method.weights_over_time)
    }


def _overlap(stream: StreamReport) -> Markup:
    names = list(stream.rankers)
    matrix = [[ranker.overlaps.get(name) for name in names] for ranker in stream.rankers.values()]
    return charts.heat_map(names, matrix, label="Overlap between rankers")


def _gains(stream: StreamReport) -> dict[str, Markup]:
    by_method = {
        name: each.quality.by_query["map"] for name, each in stream.methods.items() if each.quality
    }
    baseline = by_method.pop(stream.baseline, {})
    gains = {
        name: {topic: value - baseline[topic] for topic, value in values.items()}
        for name, values in sorted(by_method.items(), key=lambda pair: -sum(pair[1].values()))
    }
    ends = [end(own.values()) for own in gains.values() for end in (min, max)]
    return {
        name: charts.bars(own, label=f"Gains of {name} over the baseline", covering=ends)
        for name, own in gains.items()
    }
