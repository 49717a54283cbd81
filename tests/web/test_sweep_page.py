"""A sweep's page and comparisons of its trials, in a real browser."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.sweeps import UNIT, block
from tests.support.waiting import until
from tests.support.web import MARKUP, assert_fits_a_phone, assert_no_markup, drag, drawn, option, row

SCRIPT = r"""
    log() { for step in $(seq 0 19); do echo "{\"step\": $step, \"loss\": $1}"; done >> $TRAINCTL_METRICS_FILE; }
    case $CLOUD_ML_TRIAL_ID in
      9) log 9; sleep 1000 ;;
      11) until [ -e $END ]; do sleep 0.1; done; exit 1 ;;
      *) log $x ;;
    esac
"""
SPACE = UNIT | {
    "flavour": {"distribution": "categorical", "values": [MARKUP, "plain"]},
    "layers": {"min": 1, "max": 3},
}


@pytest.fixture(scope="module")
def sweep(owner):
    """With this seed, the trial that is pruned has the highest `x`. The last trial ends when `finished` is called."""
    owner.spec(SCRIPT, env={"END": str(owner.home / "end")}, sweep=block(12, 2, SPACE, seed=0, pruner="median"))
    return owner.up("--detach")["id"]


def finished(owner, sweep):
    (owner.home / "end").touch()
    return owner.json("wait", sweep)


def test_it_has_every_trial_and_a_dragged_range_filters_them(owner, address, page, sweep):
    until(lambda: list(owner.home.glob("bucket/runs/*/trials/*11")))
    page.goto(f"{address}/runs/{sweep}")
    expect(page.locator(".progress")).to_contain_text(re.compile("1[12] of 12 trials have ended"))
    best = finished(owner, sweep)["sweep"]["best"]
    rows, trials = page.locator("tbody tr"), owner.json("trials")
    expect(page.locator(".progress")).to_contain_text("12 of 12 trials have ended")
    expect(rows).to_have_count(12)
    history, importance, parallel = (page.locator(".chart").nth(n) for n in range(3))
    until(lambda: "failed" in option(history, "(option?.series ?? []).map(one => one.name)"))
    (shares,) = until(lambda: drawn(importance))
    assert (option(importance, "option.yAxis[0].data")[0], round(sum(shares), 6)) == ("x", 1)
    assert drawn(history)[1][-1][1] == best["value"]
    dots = option(history, "option.series.flatMap(one => one.data.map(dot => [dot.trial?.number, one.name]))")
    states = {number: state for number, state in dots if number is not None}
    assert (len(states), states[9], states[11]) == (12, "pruned", "failed")
    assert len(drawn(parallel)[0]) == 11
    assert option(parallel, "option.parallelAxis.find(axis => axis.name == 'layers').minInterval") == 1
    assert_no_markup(page)

    drag(page, parallel, (50, 40), (50, 150))
    expect(page.get_by_text("are in the dragged ranges")).to_be_visible()
    name, ends = page.evaluate("[...new URLSearchParams(location.search)][0]")
    low, high = map(float, ends.split(","))
    name = name.removeprefix("range.")
    choices = SPACE[name].get("values")
    places = [choices.index(trial["params"][name]) if choices else trial["params"][name] for trial in trials]
    inside = sum(low <= place <= high for place in places)
    assert 0 < inside < 12
    page.reload()
    expect(rows).to_have_count(inside)
    page.get_by_role("button", name="clear filter").click()
    expect(rows).to_have_count(12)
    expect(page.locator("tbody tr", has_text="best").get_by_role("link")).to_have_attribute(
        "href", f"/runs/{best['id']}"
    )
    assert_fits_a_phone(page)
    x, y = history.evaluate("e => echarts.getInstanceByDom(e).convertToPixel({seriesIndex: 0}, [9, 9])")
    history.click(position={"x": x, "y": y})
    expect(page.locator(".facts")).to_contain_text(f"{sweep}-t9")
    expect(page.locator(".heading .badge")).to_have_text("pruned")


def test_its_trials_can_be_told_apart_and_it_is_compared_by_its_best_one(owner, address, page, sweep):
    best = finished(owner, sweep)["sweep"]["best"]
    query = "&".join(f"chosen={sweep}-t{number}" for number in range(11))
    page.goto(f"{address}/runs/{sweep}?{query}")
    page.get_by_label(f"Choose {sweep}-t11").check()
    page.get_by_role("link", name="Compare 12").click()
    labels = [f"trial {number}" for number in range(12)]
    expect(page.locator(".run a")).to_have_text(labels)
    expect(page.locator("thead").first.locator("th")).to_have_text(["", *labels])
    expect(page.locator("thead .dot")).to_have_count(24)
    assert len(set(page.locator(".run .dot").evaluate_all("dots => dots.map(dot => dot.style.background)"))) == 12

    page.goto(f"{address}/compare?run={sweep}")
    expect(page.locator(".run a")).to_contain_text(f"best trial {best['number']}")
    assert until(lambda: drawn(page.locator(".chart")))[0][-1] == [19, best["value"]]

    owner.spec("true --x 0.5", name="plain")
    page.goto(f"{address}/compare?run={sweep}&run={sweep}-t9&run={owner.up()['id']}")
    cells = row(page, "x").locator(".exact")
    expect(cells).to_have_count(3)
    wanted = [best["params"]["x"], owner.json("trials", sweep)[9]["params"]["x"], 0.5]
    assert list(map(float, cells.all_text_contents())) == pytest.approx(wanted, rel=1e-3)
    expect(page.get_by_text(re.compile(r"^(sweep|params)\."))).to_have_count(0)
