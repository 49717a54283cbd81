"""The pages of a run while it is live, in a real browser."""

from pathlib import Path

from playwright.sync_api import expect

from tests.support.gpus import IDLE, Gpus
from tests.support.web import MARKUP, assert_no_markup, drawn


def test_a_live_runs_pages_follow_it_and_keep_the_readers_place(owner, address, page, tmp_path):
    script = f"""
        log() {{ echo '{{"step": '$1', "{MARKUP}": '$2'}}' >> $TRAINCTL_METRICS_FILE; }}
        log 1 9; log 2 NaN; echo '{MARKUP}'; echo '{MARKUP}' > "$TRAINCTL_OUTPUT_DIR/{MARKUP}.html"
        until [ -e {tmp_path}/more ]; do sleep 0.1; done
        log 3 4; log 4 3; echo grown
        until [ -e {tmp_path}/end ]; do sleep 0.1; done
    """
    Gpus(owner, tmp_path / "gpus").show(IDLE, IDLE)
    owner.workspace(timings={"idle_warning": "1s"})
    owner.spec(script, name=MARKUP, resources={"gpus": "t4:2"}, keep_nodes="10m")
    run_id = owner.up("--detach")["id"]
    page.goto(f"{address}/runs/{run_id}")
    curve = page.locator("figure", has_text=MARKUP)
    expect(curve).to_contain_text("2 points")
    (tmp_path / "more").touch()
    expect(curve).to_contain_text("4 points")
    assert drawn(curve.locator(".chart")) == [[[1, 9], [2, None], [3, 4], [4, 3]]]
    expect(page.locator(".line span")).to_have_text([MARKUP, "grown"])
    curve.locator(".chart").hover(position={"x": 1000, "y": 100})
    expect(page.locator(".tip").first).to_contain_text(MARKUP)
    expect(page.locator(".notice.warnings")).to_contain_text("The GPUs have been idle")
    legend = page.locator("figure", has_text="GPU use").locator(".legend span")
    expect(legend).to_have_text(["node-0, GPU 0", "node-0, GPU 1"])
    expect(page.locator(".spec")).to_contain_text("echo grown")
    with page.expect_download() as download:
        page.get_by_role("link", name=f"{MARKUP}.html").click()
    assert Path(download.value.path()).read_text() == f"{MARKUP}\n"
    assert_no_markup(page)

    owner.spec("true", name="report")
    follower = owner.up("--detach", "--after", run_id)["id"]
    page.goto(f"{address}/runs/{follower}")
    expect(page.locator(".notice.waits").get_by_role("link")).to_have_text(run_id)
    expect(page.locator(".timeline")).to_contain_text("No VMs")
    page.get_by_role("link", name="Team").click()
    expect(page.locator(".figure")).to_have_text("2 in use, with no quota")
    expect(page.locator("tr", has_text="report")).to_contain_text(f"after {run_id}")
    assert_no_markup(page)
    owner.run("destroy", follower, "--yes")

    page.set_viewport_size({"width": 500, "height": 600})
    page.get_by_role("link", name="Runs").click()
    row, frame = page.locator("tbody tr", has_text=MARKUP), page.locator(".table")
    expect(row).to_contain_text("1 warning")
    row.get_by_role("link").focus()
    frame.evaluate("frame => frame.scrollLeft = 40")
    (tmp_path / "end").touch()
    expect(row).to_contain_text("nodes kept until")
    expect(row.get_by_role("link")).to_be_focused()
    assert frame.evaluate("frame => frame.scrollLeft") == 40
    page.keyboard.press("Enter")
    expect(page.locator(".notice.kept")).to_contain_text(f"trainctl up --on {run_id}")
