"""What reviewers read: previews as text and as Markdown, and the list of GPUs."""

from pathlib import Path

import yaml
from markdown_it import MarkdownIt

NAME = "<img src=x> | [a](https://example.org) **b** @team `c`\n# d"


def test_markdown_has_the_whole_review_and_a_users_text_stays_text(cli):
    spec = {"name": NAME, "cloud": "azure", "run": "true", "boot_image": {"run": "echo '\n```\n<b>x</b>'"}}
    Path("spec.yaml").write_text(yaml.safe_dump(spec))
    Path("trainctl.workspace.yaml").write_text("policy: {require_spot: true}")
    found = cli("preview", "--json", code=2).json()
    page = MarkdownIt("commonmark").enable("table").render(cli("preview", "--markdown", code=2).out)
    assert not any(markup in page for markup in ("<img", "<a ", "<b>", "<strong>b", "<h1", "@team", "<code>c"))
    for fact in (found["plan_hash"], "policy.require_spot", "2026-10-15", *(one["name"] for one in found["resources"])):
        assert fact in page
    assert page.count("<td>delete this resource group") == 3


def test_gpus_lists_both_clouds_with_dated_prices(cli):
    listed = {(one["cloud"], one["gpu"], one["count"]): one for one in cli("gpus", "--json").json()}
    assert listed["azure", "t4", 1].items() >= {"machine": "Standard_NC4as_T4_v3", "hourly_usd": 0.526}.items()
    assert listed["gcp", "h100", 1].items() >= {"hourly_usd": None, "spot_only": True}.items()
    assert listed["gcp", "b200", 8]["spot_hourly_usd"] is None
    assert {one["gpu"] for one in cli("gpus", "A100", "--cloud", "azure", "--json").json()} == {"a100", "a100-80gb"}
    assert {one["cloud"] for one in cli("gpus", "t4:2", "--json").json()} == {"gcp"}
    assert all(date in cli("gpus", "t4").out for date in ("2026-07-30", "2026-10-15"))
    assert "Did you mean 'h100'?" in cli("gpus", "h1000", code=2).err
    assert "retired the K80" in cli("gpus", "k80", code=2).err
