"""Templates, and the filters that they share. Everything interpolated stays text."""

import functools
import json
import re
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlencode

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup
from starlette.responses import HTMLResponse

from agentlab.core.instants import SECOND, nanoseconds
from agentlab.core.phrases import counted
from agentlab.core.settings import bundled
from agentlab.reports import narration

# What a browser would drop, cannot decode, or would obey by reordering the text around it.
_UNSHOWABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


def page(template: str, status: int = 200, **values: Any) -> HTMLResponse:
    return HTMLResponse(render(template, **values), status)


def address(path: str, **query: object) -> str:
    """Build a URL, leaving out empty parameters so that the plain view has the plain address."""
    given = urlencode(
        {name: value for name, value in query.items() if value}, doseq=True, errors="replace"
    )
    return f"{path}?{given}" if given else path


@functools.cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(bundled("templates")),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_showable,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters |= {
        "clock": functools.partial(_spell_time, "%H:%M:%S.%f", 3),
        "day": functools.partial(_spell_time, "%d %b %Y, %H:%M:%S", 0),
        "counted": counted,
        "dollars": narration.dollars,
        "duration": narration.duration,
        "gist": narration.record_line,
        "number": "{:,}".format,
        "size": narration.size,
        "pretty": functools.partial(json.dumps, indent=2, ensure_ascii=False),
    }
    environment.globals |= {"address": address, "VERDICT_WORDS": narration.VERDICT_WORDS}
    return environment


def _showable(value: Any) -> Any:
    if value is None:
        return ""
    if isinstance(value, int | Markup):
        return value
    return _UNSHOWABLE.sub(lambda found: ascii(found[0])[1:-1], str(value))


def _spell_time(pattern: str, trim: int, instant: Any) -> str:
    try:
        seconds, fraction = divmod(nanoseconds(instant), SECOND)
        moment = datetime.fromtimestamp(seconds, UTC).replace(microsecond=fraction // 1000)
    except (ValueError, TypeError, OverflowError):
        return ""
    return moment.strftime(pattern)[: -trim or None]
