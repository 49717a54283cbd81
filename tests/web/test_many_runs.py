"""The list of runs, comparisons, models and the team, in a real browser."""

import json
import shlex

import pytest
from playwright.sync_api import expect

from tests.support.waiting import until
from tests.support.web import MARKUP, assert_fits_a_phone, assert_no_markup, copied, drawn, row


@pytest.fixture(scope="module")
def ids(owner):
    launched = []
    for person, name, labels, rate, losses, accuracy, code in (
        ("alice", MARKUP, {"team": "vision", "note": MARKUP}, "1e-2", (1, 10), 0.99121, 0),
        ("bob", "twin", {"team": "vision-lab"}, "9e-4", (4, 2), 0.99124, 0),
        ("bob", "twin", {"subteam": "vision"}, "0.1", (5, 3), 0.5, 1),
    ):
        owner.env["TRAINCTL_OWNER"] = person
        points = (json.dumps({"loss": loss, "accuracy": accuracy, "a": 1, "b": 2, "c": 3}) for loss in losses)
        script = f"""
            printf '%s\\n' {shlex.join(points)} >> $TRAINCTL_METRICS_FILE
            echo > $TRAINCTL_OUTPUT_DIR/model; true --lr {rate}; exit {code}
        """
        owner.spec(script, name=name, labels=labels)
        launched.append(owner.up(code=code)["id"])
    return launched


def test_runs_are_filtered_and_sorted_by_labels_settings_and_metrics(address, page, ids):
    def assert_listed(*numbers):
        expect(page.locator(".name + small")).to_have_text([ids[number] for number in numbers])

    page.goto(address)
    assert_listed(2, 1, 0)
    assert_no_markup(page)
    search = page.get_by_label("Search names")
    for typed, numbers in {"team=vision": [0], "TWIN": [2, 1], "team: vision": [0], "": [2, 1, 0]}.items():
        search.fill(typed)
        assert_listed(*numbers)
    page.get_by_role("button", name="team=vision-lab").click()
    assert_listed(1)
    page.get_by_label("Remove label").click()
    page.get_by_role("button", name="Last loss").click()
    assert_listed(1, 2, 0)
    page.get_by_label("Remove column loss").click()
    for column in ("setting.lr", "metric.accuracy"):
        page.get_by_label("Add a column").select_option(column)
    for _ in range(2):
        page.get_by_role("columnheader").get_by_role("button", name="lr").click()
    page.get_by_role("link", name="Team").click()
    page.go_back()
    assert_listed(2, 0, 1)
    expect(page.locator("td .exact")).to_have_text(["0.1", "0.5", "1e-2", "0.99121", "9e-4", "0.99124"])
    page.get_by_label(f"Choose {ids[0]}").check()
    page.get_by_label("Owner", exact=True).select_option("bob")
    page.get_by_label("State", exact=True).select_option("succeeded")
    assert_listed(1)
    expect(page.get_by_role("link", name="Compare 1")).to_be_visible()
    assert_fits_a_phone(page)


def test_a_comparison_has_best_values_and_runs_are_added_hidden_and_removed(address, page, ids):
    def best(metric):
        return row(page, metric).locator(".best")

    page.goto(address)
    for run_id in ids[:2]:
        page.get_by_label(f"Choose {run_id}").check()
    page.get_by_role("link", name="Compare 2").click()
    expect(page.locator("tr", has_text="labels.team").locator("td")).to_have_text(
        ["labels.team", "vision", "vision-lab"]
    )
    expect(row(page, "lr").locator("td")).to_have_text(["lr", "1e-2", "9e-4"])
    expect(row(page, "a").locator(".exact")).to_have_count(4)
    expect(best("a")).to_have_count(0)  # all runs have the same value
    expect(best("loss")).to_have_text("1 at step 0")
    expect(best("accuracy")).to_contain_text("0.99124")
    page.get_by_label("Search metrics").fill("loss")
    page.get_by_role("button", name="lowest").click()
    expect(best("loss")).to_have_text("10 at step 1")
    assert_no_markup(page)

    page.get_by_label("Add a run").fill(ids[2])
    page.keyboard.press("Enter")
    expect(page.locator(".run a")).to_have_text([MARKUP, *ids[1:]])
    page.get_by_label(f"Show {MARKUP}").uncheck()
    page.reload()
    expect(best("loss")).to_have_text("5 at step 0")
    assert until(lambda: drawn(page.locator(".chart"))) == [[[0, 4], [1, 2]], [[0, 5], [1, 3]]]
    page.get_by_label(f"Remove {ids[2]}").click()
    expect(page.locator(".run a")).to_have_text([MARKUP, "twin"])
    until(lambda: drawn(page.locator(".chart")) == [[[0, 4], [1, 2]]])
    assert_fits_a_phone(page)


def test_the_teams_period_is_all_time_until_another_is_chosen(address, page, ids):
    page.goto(f"{address}/team")
    expect(page.locator(".card", has_text="By owner").locator("tbody tr")).to_contain_text(["bob2", "alice1"])
    assert_no_markup(page)
    expect(page.get_by_label("Period").locator(":checked")).to_have_text("All time")
    assert page.locator(".table").evaluate_all("all => all.every(one => one.scrollWidth <= one.clientWidth)")
    page.get_by_label("Period").select_option("7")
    light = page.evaluate(background := "getComputedStyle(document.body).backgroundColor")
    page.get_by_label("Switch between light and dark").click()
    page.reload()
    expect(page.get_by_label("Period")).to_have_value("7")
    assert page.evaluate(background) != light
    page.goto(f"{address}/runs/no-such-run")
    expect(page.get_by_role("alert")).to_contain_text("There is no run")
    page.goto(f"{address}/no-such-page")
    expect(page.get_by_role("alert")).to_contain_text("There is no page")


def test_a_model_has_all_its_metrics_and_a_name_and_a_purge_show_at_once(owner, address, page, ids):
    for run_id in ids[:2]:
        owner.run("model", "register", run_id, "model", "--name", "net", "--alias", "best", "--meta", f"note={MARKUP}")
    page.goto(f"{address}/models/")
    first = page.locator("tbody tr", has_text=ids[0])
    expect(first.locator(".chip .exact")).to_have_text(["10", "0.99121", "1", "2", "3"])
    assert copied(page, first.locator("code")) == "trainctl model download net@1 -o net"
    expect(page.locator("tbody tr", has_text=ids[1]).locator(".badge")).to_have_text("best")
    assert_no_markup(page)
    first.get_by_role("link").click()
    expect(page.locator("h1")).to_have_text(MARKUP)
    page.get_by_role("link", name="team=vision").click()
    expect(page.locator(".name + small")).to_have_text(ids[:1])

    owner.env["TRAINCTL_OWNER"] = "alice"
    page.goto(f"{address}/runs/{MARKUP}")
    expect(page.locator("figure", has_text="loss")).to_contain_text("2 points")
    owner.run("destroy", ids[0], "--purge", "--yes")
    page.reload()
    expect(page.locator(".notice")).to_contain_text("This run was purged")
    expect(page.locator("figure")).to_have_count(0)
    status = owner.run("status", ids[0]).out
    assert ("It was purged" in status, "Fetch the results" in status) == (True, False)

    owner.spec("true", name=MARKUP)
    newest = owner.up("--detach")["id"]
    page.reload()
    expect(page.locator(".facts")).to_contain_text(newest)
