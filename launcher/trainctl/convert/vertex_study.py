"""A Vertex AI tuning job's `studySpec` as a sweep."""

from typing import Any

from trainctl.convert.draft import Draft
from trainctl.convert.fields import Fields, Inexpressible

_SAMPLERS = {"GRID_SEARCH": "grid", "RANDOM_SEARCH": "random"}
_STOPPING = ("medianAutomatedStoppingSpec", "decayCurveStoppingSpec", "convexAutomatedStoppingSpec")


def convert(job: Fields, draft: Draft) -> None:
    study = job.section("studySpec")
    if "maxTrialCount" not in job:
        draft.note("maxTrialCount", "there is none, so 'sweep.trials' is 1, as for gcloud. Set it.")
    draft.put("sweep.trials", job.number("maxTrialCount", 1))
    draft.put("sweep.parallel", job.number("parallelTrialCount", 1))
    if job.take("maxFailedTrialCount"):
        draft.note("maxFailedTrialCount", "this is left out. A sweep stops only if its first five trials all fail.")
    if not (metrics := study.sections("metrics")):
        raise Inexpressible("studySpec.metrics is missing. Add the metric that the trials report.")
    draft.put("sweep.metric", metrics[0].required("metricId"))
    draft.put("sweep.goal", "minimize" if metrics[0].text("goal").upper() == "MINIMIZE" else "maximize")
    for other in metrics[1:]:
        other.skip("goal")
        draft.note(other.path, f"a sweep has one metric, so {other.text('metricId')} does not rank the trials.")
    if study.text("measurementSelectionType") == "BEST_MEASUREMENT":
        draft.put("sweep.rank_by", "best")
    draft.put("sweep.sampler", _SAMPLERS.get(study.text("algorithm")))
    for name in _STOPPING:
        if study.take(name) is not None:
            draft.put("sweep.pruner", "median")
            draft.note(study.where(name), "trainctl's median pruner takes its place, and compares trials by step.")
    draft.put("sweep.trial_time", draft.spec["limits"]["time"])
    draft.note("limits.time", "in a sweep this is the total for all trials. Raise it if they need longer.")
    space: dict[str, Any] = {}
    for parameter in study.sections("parameters"):
        _add(parameter, space, draft)
    draft.put("sweep.space", space)


def _add(parameter: Fields, space: dict[str, Any], draft: Draft) -> None:
    if (name := parameter.required("parameterId")) in space:
        raise Inexpressible(f"{parameter.path}: a sweep has one range for '{name}', and this is a second. Keep one.")
    space[name] = _setting(parameter, draft)
    for child in parameter.sections("conditionalParameterSpecs"):
        child.skip("parentDiscreteValues", "parentIntValues", "parentCategoricalValues")
        draft.note(child.path, f"a sweep has no conditions, so every trial gets this setting, whatever {name} is.")
        _add(child.section("parameterSpec"), space, draft)


def _setting(parameter: Fields, draft: Draft) -> dict[str, Any]:
    scale = parameter.text("scaleType")
    if scale == "UNIT_REVERSE_LOG_SCALE":
        draft.note(parameter.where("scaleType"), "trainctl has no reverse logarithmic scale, so this one is linear.")
    for name in ("categoricalValueSpec", "discreteValueSpec"):
        if name in parameter:
            values = parameter.section(name).items("values")
            return {"values": [int(each) if isinstance(each, float) and each.is_integer() else each for each in values]}
    for name, distribution in (("doubleValueSpec", "uniform"), ("integerValueSpec", "int")):
        if name in parameter:
            bounds, prefix = parameter.section(name), "log_" if scale == "UNIT_LOG_SCALE" else ""
            low, high = bounds.number("minValue", 0), bounds.number("maxValue", 0)  # Google's JSON omits a zero
            return {"distribution": prefix + distribution, "min": low, "max": high}
    raise Inexpressible(
        f"{parameter.path} has no values. Add one like 'doubleValueSpec: {{minValue: 0, maxValue: 1}}'."
    )
