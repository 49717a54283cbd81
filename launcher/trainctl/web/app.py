"""The routes. None changes anything."""

import dataclasses
import math
from urllib.parse import quote

from flask import Blueprint, Flask, Response, abort, current_app, request
from werkzeug.exceptions import HTTPException

from trainctl.convert.files import as_yaml
from trainctl.errors import TrainctlError, UsageError
from trainctl.records import keys
from trainctl.registry.models import all_models
from trainctl.reports import compare, team
from trainctl.reports.importance import importance
from trainctl.reports.index import all_summaries
from trainctl.reports.summary import study_of, summary, trial_summary
from trainctl.reports.tables import csv_lines
from trainctl.reports.timeline import timeline
from trainctl.runs.finder import RunFinder
from trainctl.runs.outputs import outputs
from trainctl.store.outputs import stream
from trainctl.web.drawing import Window, drawn, overview
from trainctl.web.log_routes import log_api
from trainctl.web.readers import Readers, Warnings
from trainctl.web.replies import Json, attachment, readers

MAX_FILES = 2000
MAX_COMPARED = 20
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_PAGES = ("/", "/runs/<run_id>", "/compare", "/models", "/team")

api = Blueprint("api", __name__, url_prefix="/api")


def make_app(finder: RunFinder) -> Flask:
    app = Flask(__name__)
    # Another site may point a name of its own at this address, and would then be allowed to read it.
    app.config["TRUSTED_HOSTS"] = ["127.0.0.1", "localhost"]
    app.json.sort_keys = False  # type: ignore[attr-defined]
    app.extensions["readers"] = Readers(finder)
    app.register_blueprint(api)
    app.register_blueprint(log_api)
    for path in _PAGES:
        app.add_url_rule(path, path, _page, strict_slashes=False)
    app.register_error_handler(TrainctlError, lambda e: ({"error": str(e)}, 404 if isinstance(e, UsageError) else 502))
    app.register_error_handler(HTTPException, _refused)
    app.after_request(_guarded)
    return app


def _page(**_: str) -> Response:
    return current_app.send_static_file("index.html")


def _refused(error: HTTPException) -> tuple[Json | Response, int]:
    """A person who mistypes an address gets the page, which says that there is nothing there."""
    if error.code == 404 and not request.path.startswith(("/api/", "/static/")):
        return _page(), 404
    return {"error": error.description}, error.code or 500


def _guarded(response: Response) -> Response:
    response.headers.update(_HEADERS)
    return response


@api.get("/runs")
def runs() -> Json:
    """With `key`, each run has only those keys."""
    summaries = all_summaries(readers().finder(warnings := Warnings()), everyone=True)
    bulky, wanted = {"history", "failures", "checkpoints", "outputs", "message"}, set(request.args.getlist("key"))
    listed = [{key: run[key] for key in (run.keys() & wanted if wanted else run.keys() - bulky)} for run in summaries]
    return {"runs": listed, "warnings": warnings.texts}


@api.get("/runs/<run_id>")
def run(run_id: str) -> Json:
    with readers().held(run_id) as held:
        shown = held.run
        if (described := summary(shown, shown.status()))["purged"]:
            held.forget_curves()
        return described | {
            "spec": as_yaml(compare.spec_as_written(shown)),
            "params": shown.parameters(),
            "of_sweep": None if shown.launch is shown else shown.launch.job.id,
        }


@api.get("/runs/<run_id>/timeline")
def run_timeline(run_id: str) -> Json:
    with readers().held(run_id) as held:
        return {"spans": list(map(dataclasses.asdict, timeline(held.run.store, held.run.status())))}


@api.get("/runs/<run_id>/metrics")
def metrics(run_id: str) -> Json:
    with readers().held(run_id) as held:
        return {"metrics": list(map(overview, held.metrics.read()))}


@api.get("/runs/<run_id>/metric-names")
def metric_names(run_id: str) -> Json:
    """`version` changes whenever a curve does."""
    with readers().held(run_id) as held:
        return {"names": held.metrics.names(), "version": held.metrics.chunks}


@api.get("/runs/<run_id>/curves")
def curves(run_id: str) -> Json:
    arguments = request.args
    if not 0 <= (smoothing := arguments.get("smoothing", 0.0, float)) < 1:
        abort(400, "'smoothing' must be at least 0 and less than 1.")
    low, high = arguments.get("from", -math.inf, float), arguments.get("to", math.inf, float)
    window, names = Window(low, high, arguments.get("x") == "time", smoothing), set(arguments.getlist("name"))
    with readers().held(run_id) as held:
        chosen = (held.system if "system" in arguments else held.metrics).read(names or None)
    return {"curves": [drawn(curve, window) for curve in chosen]}


@api.get("/runs/<run_id>/metrics.csv")
def metrics_csv(run_id: str) -> Response:
    with readers().held(run_id) as held:
        return attachment(csv_lines(held.metrics.read()), f"{held.run.job.id}.csv")


@api.get("/runs/<run_id>/files")
def files(run_id: str) -> Json:
    with readers().held(run_id) as held:
        stored = outputs(held.run).files
    names = sorted(stored)[:MAX_FILES]
    listed = [{"name": name, "bytes": stored[name].size, "key": quote(keys.escape(name))} for name in names]
    return {"files": listed, "count": len(stored)}


@api.get("/runs/<run_id>/files/<path:key>")
def file(run_id: str, key: str) -> Response:
    """The name is looked up among the run's outputs, and never made into a path."""
    with readers().held(run_id) as held:
        item = outputs(held.run).files.get(name := keys.unescape(key))
    if item is None:
        abort(404, "The run has no such file.")
    response = attachment(map(bytes, stream(held.run.store.bucket, item)), name.rpartition("/")[2])
    response.content_length = item.size
    return response


@api.get("/runs/<run_id>/trials")
def trials(run_id: str) -> Json:
    with readers().held(run_id) as held:
        study = study_of(held.run)
    sweep = study.sweep
    space = [
        {"name": one.name, "log": one.log, "whole": one.whole, "choices": one.choices or None} for one in sweep.space
    ]
    return {"space": space, "trials": [trial_summary(sweep, trial) for trial in study.trials]}


@api.get("/runs/<run_id>/importance")
def importances(run_id: str) -> Json:
    with readers().held(run_id) as held:
        study = study_of(held.run)
    return {"importance": list(importance(study).items())}


@api.get("/compare")
def comparison() -> Json:
    if not 0 < len(ids := request.args.getlist("run")) <= MAX_COMPARED:
        abort(400, f"Choose from 1 to {MAX_COMPARED} runs in the list of runs.")
    return dataclasses.asdict(compare.compare(list(map(readers().finder().find, ids))))


@api.get("/models")
def models() -> Json:
    versions = all_models(readers().finder(warnings := Warnings()))
    return {"models": [model.as_json() for model in versions], "warnings": warnings.texts}


@api.get("/team")
def whole_team() -> Json:
    report = team.team(readers().finder(warnings := Warnings()), 86400 * request.args.get("days", 0, int) or None)
    return dataclasses.asdict(report) | {"warnings": warnings.texts}
