"""A sweep's page and comparisons of its trials, in a real browser."""

import pytest
from playwright.sync_api import expect

from tests.support.sweeps import UNIT, block
from tests.support.waiting import until
from tests.support.web import MARKUP, assert_fits_a_phone, assert_no_markup, drag, drawn, option

SCRIPT = r"""
    log() { for step in $(seq 0 19); do echo "{\"step\": $step, \"loss\": $1}"; done >> $TRAINCTL_METRICS_FILE; }
    case $CLOUD_ML_TRIAL_ID in
      10) exit 1 ;;
      11) log 9; sleep 1000 ;;
      *) log $x ;;
    esac
"""
SPACE = UNIT | {
    "flavour": {"distribution": "categorical", "values": [MARKUP, "plain"]},
    "layers": {"min": 1, "max": 3},
}


@pytest.fixture(scope="module")
def sweep(owner):
    owner.spec(SCRIPT, sweep=block(12, 2, SPACE, seed=0, pruner="median"))
    return owner.up()


def test_it_has_every_trial_and_a_dragged_range_filters_them(owner, address, page, sweep):
    page.goto(f"{address}/runs/{sweep['id']}")
    rows, trials = page.locator("tbody tr"), owner.json("trials")
    expect(rows).to_have_count(12)
    expect(page.locator(".progress")).to_contain_text("12 of 12 trials have ended")
    history, importance, parallel = (page.locator(".chart").nth(n) for n in range(3))
    (shares,) = until(lambda: drawn(importance))
    assert (option(importance, "option.yAxis[0].data")[0], round(sum(shares), 6)) == ("x", 1)
    assert drawn(history)[1][-1][1] == sweep["sweep"]["best"]["value"]
    dots = option(history, "option.series.flatMap(one => one.data.map(dot => [dot.trial?.number, one.name]))")
    states = {number: state for number, state in dots if number is not None}
    assert (len(states), states[10], states[11]) == (12, "failed", "pruned")
    assert option(parallel, "option.parallelAxis.find(axis => axis.name == 'layers').minInterval") == 1
    assert_no_markup(page)

    drag(page, parallel, (50, 40), (50, 150))
    expect(page.get_by_text("are in the dragged ranges")).to_be_visible()
    name, ends = page.evaluate("[...new URLSearchParams(location.search)][0]")
    low, high = map(float, ends.split(","))
    name = name.removeprefix("range.")
    choices = SPACE[name].get("values")
    places = [choices.index(trial["params"][name]) if choices else trial["params"][name] for trial in trials]
    assert 0 < (inside := sum(low <= place <= high for place in places)) < 12
    page.reload()
    expect(rows).to_have_count(inside)
    page.get_by_role("button", name="clear filter").click()
    expect(rows).to_have_count(12)
    assert_fits_a_phone(page)
    page.get_by_role("link", name="11", exact=True).click()
    expect(page.locator(".heading .badge")).to_have_text("pruned")


def test_its_trials_can_be_told_apart_and_it_is_compared_by_its_best_one(address, page, sweep):
    query = "&".join(f"run={sweep['id']}-t{number}" for number in range(12))
    page.goto(f"{address}/compare?{query}")
    labels = [f"trial {number}" for number in range(12)]
    expect(page.locator(".run a")).to_have_text(labels)
    expect(page.locator("thead").first.locator("th")).to_have_text(["", *labels])
    assert len(set(page.locator(".run .dot").evaluate_all("dots => dots.map(dot => dot.style.background)"))) == 12

    page.goto(f"{address}/compare?run={sweep['id']}")
    best = sweep["sweep"]["best"]
    expect(page.locator(".run a")).to_contain_text(f"best trial {best['number']}")
    assert until(lambda: drawn(page.locator(".chart")))[0][-1] == [19, best["value"]]
