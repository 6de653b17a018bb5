"""A report as one page that needs nothing beside it."""

from __future__ import annotations

import base64
import gzip
import json
from importlib import resources

import jinja2

from baton.base.version import VERSION
from baton.debug.explain.report import Report

_SCRIPTS = [
    *("basics", "keyboard", "ports", "graph", "viewport", "roofline", "ranking", "details"),
    *("passes", "memory", "search", "address", "main"),
]


def page_of(report: Report, title: str, subtitle: str) -> str:
    template = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined).from_string(
        _asset("report.html")
    )
    return template.render(
        title=title,
        subtitle=subtitle,
        version=VERSION,
        style=_asset("report.css"),
        library=_asset("vendor/dagre.min.js.LEGAL.txt") + _asset("vendor/dagre.min.js"),
        script="\n".join(_asset(f"{name}.js") for name in _SCRIPTS),
        overview=report.overview,
        details={name: _packed(detail) for name, detail in report.details.items()},
    )


def _asset(name: str) -> str:
    return resources.files("baton.debug.explain").joinpath(f"page/{name}").read_text(encoding="utf-8")


def _packed(detail: object) -> str:
    """Highlighted assembly shrinks about twenty times, and a browser passes over one long word quickly."""
    return base64.b64encode(gzip.compress(json.dumps(detail).encode(), compresslevel=5, mtime=0)).decode()
