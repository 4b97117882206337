"""The status page, which is for the person on call. docs/status-page.md describes it.

1. The page never looks healthy when it doesn't know. A pipeline is well only if `health.py` finds
   no doubt about it, and a pipeline that gives no answer is a doubt.
2. A pipeline's owner makes its *views*, `pipeline_view` and `key_view`. They are JSON, so that any
   replica can draw them. `routes.py` asks for them and fills in the templates.
3. Every figure carries its own label, and both come from the spec that made the report. So a live
   edit can't put new labels over old numbers.
4. Users' text reaches the browser only through the templates' escaping. The scripts write no HTML,
   and every address is relative, so that the page works behind a path prefix.
"""
