"""The page's addresses: `/`, with `spec`, `find` and `page`, and `/key`."""

import logging
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlencode

from flask import Flask, render_template, request

from bbstream.clock import as_datetime, wall_clock
from bbstream.runtime.alerting.wording import key_link
from bbstream.serving.http.page.health import (
    Headline,
    PipelineHealth,
    headline,
    key_headline,
    rough_age,
)
from bbstream.serving.http.page.views import MOST_ROWS
from bbstream.serving.registry import PipelineRegistry, failure_text
from bbstream.text import counted

if TYPE_CHECKING:
    from bbstream.serving.http.api import Api

logger = logging.getLogger(__name__)

Page = tuple[str, int]
# How many rows of `ok` keys, and of alerting keys, the front page has in all, so that it is quick.
_CALM_ROWS, _RAISED_ROWS = 48, 300
_FEW_ROWS = 12
_LAST_PAGE = 10**6
_TONES = ("bad", "warn", "good")


def add_pages(app: Flask, api: "Api", registry: PipelineRegistry) -> None:
    app.jinja_env.trim_blocks = app.jinja_env.lstrip_blocks = True
    app.jinja_env.globals.update(link=_link, key_link=key_link, counted=counted, moment=_moment)
    app.jinja_env.filters["duration"] = rough_age

    @app.get("/")
    def front() -> Page:
        name, find = request.args.get("spec"), " ".join(request.args.get("find", "").split())
        summaries = [each for each in api.specs() if name in (None, each["name"])]
        if name is not None and not summaries:
            return _no_such_spec(name, registry)
        number = min(max(1, request.args.get("page", 1, int)), _LAST_PAGE)
        skip = MOST_ROWS * (number - 1) if name else 0
        sizes = {"rows": MOST_ROWS} if name else _shares(summaries, is_search=bool(find))
        query = {key: str(value) for key, value in (sizes | {"skip": skip}).items()}
        with ThreadPoolExecutor(4) as pool:
            asked = query | {"find": find}
            pipelines = list(pool.map(lambda s: _ask(api, s, "pipeline-view", asked), summaries))
        pipelines.sort(key=lambda each: (not each.alerts["firing"], _TONES.index(each.tone)))
        page: dict[str, Any] = {"pipelines": pipelines, "chosen": name, "find": find, "skip": skip}
        page |= {"page_size": MOST_ROWS, "error": registry.error}
        return _render("front.html", headline(pipelines, registry.error), **page)

    @app.get("/key")
    def key() -> Page:
        name = request.args.get("spec", "")
        summary = next((each for each in api.specs() if each["name"] == name), None)
        if summary is None:
            return _no_such_spec(name, registry)
        pipeline = _ask(api, summary, "key-view", request.args.to_dict())
        if row := pipeline.view.get("row"):
            return _render("key.html", key_headline(pipeline, row), pipeline=pipeline, chosen=name)
        if "doubts" in pipeline.view:
            why = "it has had no events or was forgotten, or the spec now has other key fields"
            news, status = Headline("warn", "No report for this key", [why]), HTTPStatus.NOT_FOUND
        else:
            news = Headline("bad", "Not known", ["this key's pipeline gives no figures"])
            status = HTTPStatus.SERVICE_UNAVAILABLE
        return _render("missing.html", news, status, pipeline=pipeline, chosen=name)


def _shares(summaries: list[dict[str, Any]], *, is_search: bool) -> dict[str, int]:
    """How many rows each pipeline may have. Every list that is cut short links to the rest."""
    running = max(1, sum(each["keys"] is not None for each in summaries))
    firing = max(1, sum(any(each["firing"].values()) for each in summaries))
    if is_search:
        return {"rows": max(_FEW_ROWS, _RAISED_ROWS // running)}
    rows = min(_FEW_ROWS, _CALM_ROWS // running) if running <= _FEW_ROWS else 0
    return {"rows": rows, "raised": max(_FEW_ROWS, _RAISED_ROWS // firing)}


def _ask(
    api: "Api", summary: dict[str, Any], route: str, query: Mapping[str, str]
) -> PipelineHealth:
    if summary["keys"] is None:
        return PipelineHealth(summary, {})
    try:
        return PipelineHealth(summary, api.answer(summary["name"], route, query)[1])
    except Exception as error:  # a bug in one pipeline's figures must not hide the others
        logger.exception("The status page can't show %s.", summary["name"])
        return PipelineHealth(summary, {"error": failure_text(error)})


def _no_such_spec(name: str, registry: PipelineRegistry) -> Page:
    news = Headline("warn", "No such spec", [f"nothing here is named {name!r}"])
    return _render("missing.html", news, HTTPStatus.NOT_FOUND, error=registry.error)


def _render(template: str, news: Headline, status: int = HTTPStatus.OK, **values: Any) -> Page:
    return render_template(template, news=news, now=wall_clock(), **values), status


def _link(**query: object) -> str:
    """The front page's address, with those parameters that have a value."""
    given = {name: value for name, value in query.items() if value}
    return f"./?{urlencode(given, quote_via=quote)}".rstrip("?")


def _moment(time: int, now: int) -> str:
    """A time in UTC, with its date unless that is today."""
    then, today = as_datetime(time), as_datetime(now)
    if then.date() != today.date():
        return then.strftime("%b %d, %H:%M UTC")
    return then.strftime("%H:%M:%S UTC" if then.second else "%H:%M UTC")
