"""The API's answers, from this replica or from the one that runs the pipeline."""

import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus
from typing import Any

from bbstream.errors import UsageError
from bbstream.serving.http.check import check, verdict
from bbstream.serving.http.page.views import key_view, pipeline_view
from bbstream.serving.http.queries import list_reports, summary
from bbstream.serving.http.replicas import Replicas, Unanswered
from bbstream.serving.registry import PipelineInfo, PipelineRegistry, Running

Answer = tuple[int, Any]

ROUTES: dict[str, Callable[[Running, Mapping[str, str]], dict[str, Any]]] = {
    "reports": list_reports,
    "check": check,
    "verdict": check,
    # Replicas fetch these two views to draw the status page. They may change in any release.
    "pipeline-view": pipeline_view,
    "key-view": key_view,
}
# The HTTP status of a failed gate. Argo Rollouts takes 412 for an error, so `verdict` gives 200.
_FAILED_GATE = {"check": HTTPStatus.PRECONDITION_FAILED, "verdict": HTTPStatus.OK}
_MAX_COMPUTING = 2  # more requests at once would starve the pipelines of CPU
_PATIENCE_SECONDS = 15
_SUMMARY_SECONDS = 2


class Api:
    """Answers a request, or forwards it to the pipeline's owner unless it `is_forwarded`."""

    def __init__(self, registry: PipelineRegistry, replicas: Replicas) -> None:
        self._registry = registry
        self._replicas = replicas
        self._computing = threading.Semaphore(_MAX_COMPUTING)

    def specs(self, is_forwarded: bool = False) -> list[dict[str, Any]]:
        infos = self._registry.pipelines()
        urls = {each.owner or "": each.owner_url for each in infos if each.owner_url is not None}
        with ThreadPoolExecutor() as pool:
            asked = {
                owner: pool.submit(self._specs_of, owner, url)
                for owner, url in urls.items()
                if not is_forwarded
            }
        return [
            _from_owner(each, asked[each.owner].result()) if each.owner in asked else summary(each)
            for each in infos
        ]

    def answer(
        self, name: str, route: str, query: Mapping[str, str], is_forwarded: bool = False
    ) -> Answer:
        info = next((each for each in self._registry.pipelines() if each.name == name), None)
        if info is None:
            return failure(route, HTTPStatus.NOT_FOUND, f"there is no spec named {name!r}")
        try:
            if info.owner and info.owner_url is not None and not is_forwarded:
                path = f"/api/specs/{name}/{route}"
                return self._replicas.ask(
                    info.owner, info.owner_url, path, query, _PATIENCE_SECONDS
                )
            return self._compute(info, route, query)
        except Unanswered as error:
            return failure(route, HTTPStatus.SERVICE_UNAVAILABLE, str(error))
        except UsageError as error:
            return failure(route, HTTPStatus.BAD_REQUEST, str(error))

    def _compute(self, info: PipelineInfo, route: str, query: Mapping[str, str]) -> Answer:
        if info.running is None or not info.running.cache.is_loaded:
            cause = f": {info.error}" if info.error else ""
            raise Unanswered(f"the pipeline is not running ({info.status}){cause}")
        if not self._computing.acquire(timeout=_PATIENCE_SECONDS):
            raise Unanswered("there are too many requests at once")
        try:
            body = ROUTES[route](info.running, query)
        finally:
            self._computing.release()
        return HTTPStatus.OK if body.get("pass", True) else _FAILED_GATE[route], body

    def _specs_of(self, owner: str, url: str) -> list[dict[str, Any]] | str:
        """Return another replica's summaries, or why there are none."""
        try:
            _, body = self._replicas.ask(owner, url, "/api/specs", {}, _SUMMARY_SECONDS)
        except Unanswered as error:
            return str(error)
        return list(body["specs"]) if "specs" in body else f"{owner} runs it, and is too busy"


def failure(route: str, status: HTTPStatus, reason: str) -> Answer:
    """The answer to a request that can't be served: a failed gate on gate routes, else an error."""
    if route not in _FAILED_GATE:
        return status, {"error": reason}
    is_unjudged = status is HTTPStatus.SERVICE_UNAVAILABLE
    return _FAILED_GATE[route] if is_unjudged else status, verdict(reason)


def _from_owner(info: PipelineInfo, theirs: list[dict[str, Any]] | str) -> dict[str, Any]:
    for each in () if isinstance(theirs, str) else theirs:
        if each["name"] == info.name and each["owner"] == info.owner:
            return each
    error = theirs if isinstance(theirs, str) else f"{info.owner} should run it, and doesn't yet"
    return summary(info) | {"status": "unknown", "error": error}
