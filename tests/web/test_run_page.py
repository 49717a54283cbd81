"""The page of a run that lost a node, then its zone, and then failed, in a real browser."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.support.waiting import until
from tests.support.web import assert_fits_a_phone, copied, drag, drawn, option

SCRIPT = r"""
    log() { for s in $(seq $1 $2); do echo "{\"step\": $s, \"loss\": $((s % 2))}"; done >> $TRAINCTL_METRICS_FILE; }
    echo "rank $NODE_RANK begins"
    [ $NODE_RANK = 0 ] || exec sleep 1000
    case $TRAINCTL_ATTEMPT in
      1) log 0 81; echo saved > $TRAINCTL_CHECKPOINT_DIR/step-50.pt
         seq 150; echo CUDA out of memory; seq 151 1200; sleep 1000 ;;
      2) log 50 81; sleep 1000 ;;
      3) cat points >> $TRAINCTL_METRICS_FILE; printf '\033[31mValueError\033[0m: bad batch\n'; exit 1 ;;
    esac
"""


def points():
    yield {"step": 0, **{f"grad_norm/layer{n}": n for n in range(64)}, "accuracy": 0.99999}
    for step in range(4000):
        yield {"step": step, "scale": float("nan") if 2000 < step < 3000 and step != 2500 else 1}


@pytest.fixture(scope="module")
def run(owner):
    files = {"points": "".join(f"{json.dumps(point)}\n" for point in points())}
    owner.spec(SCRIPT, files, nodes=2, resources={"spot": True}, zones=["a", "b"], name="moved")
    run_id = owner.up("--detach")["id"]
    until(lambda: list(owner.home.glob("bucket/runs/*/manifests/*")))
    until(lambda: (status := owner.json("status"))["checkpoints"] and status["step"] == 81)
    until(lambda: owner.logs("--grep", "1200"))
    owner.run("preempt", "--node", 1, "--no-notice")
    until(lambda: list(owner.home.glob("bucket/runs/*/latest/2-*")))
    owner.run("preempt", "--all", "--outage", "1h")
    owner.run("wait", code=1)
    # Local machines are free, so the run is given a cloud's price on demand.
    record = owner.home / f"bucket/runs/{run_id}/job.json"
    job = json.loads(record.read_text())
    assert job["on_demand_usd"] == 0
    record.write_text(json.dumps(job | {"on_demand_usd": 3600}))
    return owner.json("status")


def test_it_tells_where_the_time_went_and_what_was_lost(owner, address, page, run):
    page.goto(f"{address}/runs/{run['id']}?metrics=none&attempt=3")
    expect(page.locator(".notice.failed pre")).to_contain_text("\nValueError: bad batch")
    expect(page.locator(".line span", has_text="ValueError")).to_have_text("ValueError: bad batch")
    assert "\x1b" not in page.locator("main").text_content()
    expect(page.locator(".timeline > small")).to_contain_text(["a, spot", "b, spot", "No VMs"])
    expect(page.locator(".interruption")).to_have_count(3)
    first = page.locator(".card", has_text="Timeline").locator("tbody tr").first.locator("td")
    assert [first.nth(n).text_content() for n in (2, 4, 6)] == ["a, spot", "node 1 was lost", "32"]
    expect(page.locator("td", has_text="was preempted, with notice")).to_have_count(1)
    assert re.search(r"node 1 was lost +32 ", owner.run("status", run["id"]).out)

    spans = page.request.get(f"{address}/api/runs/{run['id']}/timeline").json()["spans"]
    assert [span["start"] for span in spans] == [0, *(span["end"] for span in spans[:-1])]
    for kind, seconds in run["time"].items():
        own = [span["end"] - span["start"] for span in spans if span["kind"] == kind]
        expect(page.locator(f".span.{kind}")).to_have_count(len(own))
        assert own
        if kind in ("training", "repeated"):
            assert sum(own) == pytest.approx(seconds, abs=0.5)

    assert 0 < run["on_demand_cost_usd"] <= 2 * (run["seconds"] + 2)
    expect(page.locator(".stat", has_text="cost")).to_contain_text(" on demand, so 100% less")
    command = copied(page, page.locator(".card", has_text="Restore points").get_by_role("button"))
    owner.run(*command.split()[1:])
    assert (owner.folder / "checkpoint/step-50.pt").read_text() == "saved\n"
    assert_fits_a_phone(page)


def test_any_metric_is_found_and_drawn_and_the_view_survives_a_reload(address, page, run):
    page.goto(f"{address}/runs/{run['id']}?attempt=3")
    names = page.locator(".metrics figcaption > span")
    expect(names).to_have_text(["loss", "accuracy", "scale", *(f"grad_norm/layer{n}" for n in range(6))])
    accuracy = page.locator("figure", has_text="accuracy").locator(".exact")
    expect(accuracy).to_have_text("0.99999")
    assert copied(page, accuracy) == "0.99999"
    scale = page.locator("figure", has_text="scale").locator(".chart")
    until(lambda: drawn(scale))
    assert option(scale, "option.series[0].markArea.data.flat().map(end => end.xAxis)") == [2001, 2999]
    lone = drawn(scale)[0].index([2500, 1])
    assert option(scale, f"option.series[0].showSymbol && option.series[0].symbolSize(0, {{dataIndex: {lone}}})")
    assert option(scale, "[0.99985, 0.9999, 0.99995].map(option.yAxis[0].axisLabel.formatter)") == [
        "0.99985",
        "0.9999",
        "0.99995",
    ]
    page.get_by_role("button", name="Show more of grad_norm").click()
    expect(names).to_have_count(15)
    page.get_by_role("button", name="grad_norm 64 metrics").click()
    expect(names).to_have_count(3)
    page.get_by_label("Search metrics").fill("LAYER63")
    expect(names).to_have_text(["grad_norm/layer63"])

    page.get_by_label("Search metrics").fill("loss")
    page.get_by_label("Smoothing").fill("0.9")
    chart = page.locator(".metrics .chart")
    logged, smoothed = until(lambda: len(lines := drawn(chart)) == 2 and lines)
    assert logged == [[step, step % 2] for step in range(82)]
    assert (smoothed[1][1], smoothed[-1][1]) == pytest.approx((1 / 1.9, 1 / 1.9))
    drag(page, chart, (400, 100), (800, 100))
    zoomed = until(lambda: len((lines := drawn(chart))[0]) < 82 and lines)
    page.locator(".metrics").get_by_role("button", name="log").click()
    page.reload()
    assert until(lambda: drawn(chart))[1] == zoomed[1]
    assert option(chart, "option.yAxis[0].type") == "log"
    page.get_by_role("button", name="reset zoom").click()
    until(lambda: len(drawn(chart)[0]) == 82)

    page.get_by_label("X axis").select_option("time")
    times = until(lambda: (xs := [x for x, _ in drawn(chart)[0]]) != list(range(82)) and xs)
    assert 0 < times[0] <= times[49] < times[50] <= times[-1] < run["seconds"]
    pauses = option(chart, "option.series[0].markArea.data.flat().map(end => end.xAxis)")
    assert times[49] <= pauses[0] < pauses[-1] < run["seconds"]

    page.goto(f"{address}/compare?run={run['id']}&metrics=grad_norm&charts.grad_norm/=0")
    for _ in range(2):
        page.get_by_role("button", name="Show more of the 67 rows").click()
    expect(page.locator("tbody tr").last).to_contain_text("grad_norm/layer63")


def test_the_log_is_searched_filtered_and_read_to_its_beginning(address, page, run):
    page.goto(f"{address}/runs/{run['id']}?metrics=none&node=0&attempt=1")
    lines, earlier = page.locator(".line span"), page.get_by_text("Show earlier lines")
    expect(lines).to_have_count(1000)
    earlier.click()
    expect(earlier).to_be_hidden()
    expected = ["rank 0 begins", *map(str, range(1, 151)), "CUDA out of memory", *map(str, range(151, 1201))]
    texts = lines.evaluate_all("lines => lines.map(line => line.textContent)")
    assert [text for text in texts if not text.startswith("trainctl:")] == expected

    page.get_by_label("Search the log").fill("out of memory")
    expect(page.locator(".log-status")).to_have_text("1 hit")
    page.get_by_role("button", name="context").click()
    expect(page.locator(".line.chosen mark")).to_have_text("out of memory")
    shared = page.url
    page.goto("about:blank")
    page.goto(shared)
    expect(page.locator(".line.chosen")).to_be_in_viewport()
    expect(page.locator(".line.chosen + .line span")).to_have_text("151")
    expect(earlier).to_be_visible()
    page.get_by_text("Show later lines").click()
    expect(lines.get_by_text("1200", exact=True)).to_have_count(1)
    page.get_by_text("Back to the hits").click()
    expect(lines).to_have_text(["CUDA out of memory"])
    page.get_by_label("Search the log").fill("1")
    expect(page.locator(".log-status")).to_have_text("The first 200 hits")
    page.get_by_text("Show more hits").click()
    expect(lines).to_have_count(400)
    assert len(set(lines.all_text_contents())) == 400

    page.get_by_label("Search the log").fill(" begins")
    page.get_by_label("Node", exact=True).select_option("1")
    page.get_by_label("Attempt", exact=True).select_option("2")
    expect(lines).to_have_text(["rank 1 begins"])
    page.get_by_label("Node", exact=True).select_option("0")
    page.get_by_label("Attempt", exact=True).select_option("")
    expect(page.locator(".attempt-mark")).to_have_text(["Attempt 1", "Attempt 2", "Attempt 3"])
