"""`trainctl ui` in a process of its own, and what the tests of its pages share."""

import re

from playwright.sync_api import expect

from tests.support.waiting import until

MARKUP = "<img src=x onerror=alert(1)>"


def served(user):
    """Its address, with no last slash."""
    server = user.start("ui", "--port", 0)
    until(lambda: "Open" in server.printed()[0] or server.process.poll() is not None)
    return re.search(r"http://[\d.:]+", "".join(server.printed()))[0]


def option(chart, expression):
    """Evaluates an expression in which `option` is all that a chart has been told to draw."""
    return chart.evaluate(f"e => {{ const option = echarts.getInstanceByDom(e).getOption(); return {expression}; }}")


def drawn(chart):
    """The data of each series."""
    return option(chart, "(option?.series ?? []).map(one => one.data)")


def drag(page, chart, start, end):
    """Drags between two points, which are in pixels from the chart's corner."""
    chart.hover(position=dict(zip("xy", start, strict=True)))
    page.mouse.down()
    corner = chart.bounding_box()
    page.mouse.move(corner["x"] + end[0], corner["y"] + end[1], steps=3)
    page.mouse.up()


def copied(page, button):
    button.click()
    expect(page.locator("#copied")).to_contain_text("Copied")
    return page.evaluate("navigator.clipboard.readText()")


def assert_no_markup(page):
    expect(page.locator("main")).to_contain_text(MARKUP)
    assert page.locator("main img").count() == 0


def assert_fits_a_phone(page):
    page.set_viewport_size({"width": 360, "height": 700})
    expect(page.locator("#theme")).to_be_in_viewport(ratio=1)
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def row(page, head):
    """Returns the table's row that has a cell or a name with exactly this text."""
    return page.locator("tr", has=page.get_by_text(head, exact=True))
