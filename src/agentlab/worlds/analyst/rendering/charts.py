"""A chart as SVG and PNG, drawn by Vega-Lite. An author's text enters only as data."""

import textwrap

from agentlab.core.models import Json
from agentlab.worlds.analyst.report import Chart, Number, Table

PNG_SCALE = 2

_WIDTH = 560
_INK, _MUTED, _GRID, _ACCENT = "#1c1e24", "#5b6070", "#e8eaee", "#4a52cc"
_MOST_LABELLED_POINTS = 10
_LONGEST_LABEL = 30
_STYLE = {
    "font": "Liberation Sans, Arial, Helvetica, sans-serif",
    "padding": 20,
    "view": {"stroke": None},
    "title": {"anchor": "start", "color": _INK, "fontSize": 17, "offset": 18},
    "axis": {
        "domain": False,
        "ticks": False,
        "gridColor": _GRID,
        "labelColor": _MUTED,
        "labelFontSize": 13,
        "labelPadding": 8,
        "titleColor": _MUTED,
        "titleFontSize": 13,
        "titleFontWeight": "normal",
        "titlePadding": 12,
    },
    "mark": {"color": _ACCENT},
    "text": {"color": _INK, "fontSize": 13, "aria": False},
}


def draw(chart: Chart, table: Table) -> tuple[str, bytes]:
    import vl_convert

    svg = vl_convert.vegalite_to_svg(_specification(chart, table), allowed_base_urls=[])
    return svg, vl_convert.svg_to_png(svg, scale=PNG_SCALE)


def readings(chart: Chart, table: Table) -> list[str]:
    """What each mark says of itself, to a screen reader and on the interactive page."""
    column = table.column(chart.value)
    unit = column.unit if column and column.unit else ""
    pairs = zip(table.shown(chart.label), table.shown(chart.value), strict=True)
    return [_one_line(f"{label}: {value} {unit}") for label, value in pairs]


def _specification(chart: Chart, table: Table) -> Json:
    values = [cell for cell in table.cells(chart.value) if isinstance(cell, Number)]
    columns = values, table.shown(chart.value), readings(chart, table)
    rows = [
        {"row": row, "value": value, "shown": shown, "reading": reading}
        for row, (value, shown, reading) in enumerate(zip(*columns, strict=True))
    ]
    heading = next(each.heading for each in table.columns if each is table.column(chart.value))
    # Marks are placed by row, so that rows with one label stay apart and in the table's order.
    labels = {"title": None, "labelExpr": "labels[datum.value]", "labelLimit": 0}
    position = {"field": "row", "type": "ordinal", "axis": labels}
    amount = {
        "field": "value",
        "type": "quantitative",
        "axis": {"title": _lines(heading, 40), "tickCount": 5},
    }
    layout = _along_a_line if chart.kind == "line" else _in_rows
    return {
        "title": _lines(chart.title, 60),
        "width": _WIDTH,
        "config": _STYLE,
        "data": {"values": rows},
        "params": [{"name": "labels", "value": list(map(_shortened, table.shown(chart.label)))}],
        **layout(chart, values, position, amount),
    }


def _in_rows(chart: Chart, values: list[Number], position: Json, amount: Json) -> Json:
    """A bar's length is its value, so it starts from zero. Dots show small differences."""
    figures = _figures({"align": "left", "dx": 10})
    if chart.kind == "bar":
        mark = {"type": "bar", "cornerRadiusEnd": 3, "height": {"band": 0.62}}
        figures["transform"] = [{"calculate": "max(datum.value, 0)", "as": "value"}]
    else:
        mark = {"type": "circle", "size": 150, "opacity": 1}
        amount["scale"] = {"zero": False, "padding": 24}
        position["axis"]["grid"] = True
    return {
        "height": len(values) * (44 if len(values) <= 8 else 22),
        "encoding": {"y": position, "x": amount},
        "layer": [_described(mark), figures],
    }


def _along_a_line(chart: Chart, values: list[Number], position: Json, amount: Json) -> Json:
    """It starts from zero, unless that would flatten it."""
    if min(values) > 0.9 * max(values) > 0:
        amount["scale"] = {"zero": False, "padding": 24}
    position["axis"] |= {"labelAngle": 0, "labelOverlap": "greedy", "labelSeparation": 8}
    figures = [_figures({"dy": -15})] if len(values) <= _MOST_LABELLED_POINTS else []
    return {
        "height": 240,
        "encoding": {"x": position, "y": amount},
        "layer": [
            {"mark": {"type": "line", "strokeWidth": 2, "opacity": 0.45, "aria": False}},
            *figures,
            _described({"type": "circle", "size": 90, "opacity": 1}),
        ],
    }


def _described(mark: Json) -> Json:
    return {"mark": mark, "encoding": {"description": {"field": "reading"}}}


def _figures(placing: Json) -> Json:
    """Each is drawn over a white outline of itself, so that no line runs through it."""
    text, outline = {"type": "text", **placing}, {"stroke": "white", "strokeWidth": 5}
    layers = [{"mark": text | outline | {"strokeJoin": "round"}}, {"mark": text}]
    return {"encoding": {"text": {"field": "shown"}}, "layer": layers}


def _one_line(text: str) -> str:
    return " ".join(text.split())


def _lines(text: str, width: int) -> list[str]:
    """The space is never drawn. Without it, Vega takes `constructor` for a name of its own."""
    return [f"{line} " for line in textwrap.wrap(_one_line(text), width)]


def _shortened(label: str) -> str:
    """Vega's own way is slow, and fails when it cuts an emoji in half. The tables have it whole."""
    label = _one_line(label)
    return label if len(label) <= _LONGEST_LABEL else f"{label[: _LONGEST_LABEL - 1]}…"
