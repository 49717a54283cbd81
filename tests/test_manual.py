"""The manual is checked against the product."""

import json
import re
import subprocess

import pytest
import typer.main
import yaml

from tests.support.examples import what_it_lacks
from tests.support.user import REPOSITORY
from trainctl.cli.main import make_app
from trainctl.records.reasons import Reason

PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]
COMMANDS = typer.main.get_command(make_app())
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def manual(name):
    return (REPOSITORY / "docs" / name).read_text()


def blocks(text, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", text)


def first_cells(text):
    """What stands in backquotes in the first column of its tables."""
    return [code for cell in re.findall(r"(?m)^\| (.*?) \|", text) for code in re.findall("`(.*?)`", cell)]


@pytest.mark.parametrize("text", [block for page in PAGES for block in blocks(page.read_text(), "yaml")])
def test_each_spec_in_the_manual_is_valid_on_both_clouds(cli, tmp_path, text):
    project, fields = tmp_path / "project", yaml.safe_load(text)
    (project / "requirements.txt").write_text("timm\n")
    if "policy" in fields:
        (project / "trainctl.workspace.yaml").write_text(text)
        text = ""
    (project / "spec.yaml").write_text(text + "run: train\n" * ("run" not in fields))
    for cloud in [fields["cloud"]] if "cloud" in fields else ["gcp", "azure"]:
        cli("validate", "--cloud", cloud)


@pytest.mark.parametrize("path", sorted(REPOSITORY.glob("stacks/*/s*.yaml")), ids=lambda path: path.parent.name)
def test_each_example_is_valid_in_a_cloud(cli, path):
    cli("validate", path, "--cloud", yaml.safe_load(path.read_text()).get("cloud", "gcp"), *what_it_lacks(path))


def test_the_reference_has_the_schemas_fields_and_defaults(cli):
    schema = json.loads(cli("schema").out)

    def section(field):
        refs = [one["$ref"] for one in (field, *field.get("anyOf", ())) if "$ref" in one]
        return schema["$defs"][refs[0].rpartition("/")[2]]["properties"] if refs else {}

    fields = dict(schema["properties"])
    for name in ("resources", "failover", "boot_image", "checkpoints", "limits", "sweep"):
        fields |= {f"{name}.{inner}": field for inner, field in section(fields.pop(name)).items()}
    documented = {}
    for page in ("spec.md", "sweeps.md"):
        table = manual(page).partition("| Field | Default | Meaning |\n")[2].partition("\n\n")[0]
        for names, default in re.findall(r"(?m)^\| (`.*?) \|(.*?)\|", table):
            names = re.findall("`(.*?)`", names)
            documented |= {names[0].partition(".")[0] * (name[0] == ".") + name: default for name in names}
    assert documented.keys() - {"sweep"} == fields.keys()
    for name, field in fields.items():
        if field.get("default") not in (None, [], {}) and not name.startswith("boot_image"):
            assert str(field["default"]).lower() in documented[name].lower(), name


def test_every_command_and_reason_is_listed():
    assert {cell.split()[0] for cell in first_cells(manual("commands.md"))} >= COMMANDS.commands.keys()
    assert set(first_cells(manual("troubleshooting.md"))) >= set(Reason)


@each_page
def test_the_commands_and_options_that_it_shows_exist(page):
    text = re.sub(r"\\\n|the role `.*?`", "", page.read_text())
    lines = re.findall(
        r"(?m)(?:^|`)trainctl ([a-z][^`#\n]*)", "\n".join([*blocks(text, "sh"), *re.findall("`.*?`", text)])
    )
    if page.name == "commands.md":
        lines += first_cells(text.partition("| Exit code")[0])
    for line in lines:
        words, command = re.sub(r"'.*?'| -- .*|\[-- .*", "", line).split(), COMMANDS
        while hasattr(command, "commands") and words:
            command = command.commands[words.pop(0).partition("\\")[0]]
        known = {name for parameter in command.params for name in parameter.opts}
        assert set(re.findall(r"(?<![\w-])--?[a-zA-Z][\w-]*", " ".join(words))) <= known, line


@each_page
def test_its_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https://)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_getting_started_runs_as_it_is_written(user, cloud):
    (user.folder / "trainctl.workspace.yaml").unlink()
    script = "".join(blocks(manual("getting-started.md"), "sh"))
    done = subprocess.run(["bash", "-ec", script], cwd=user.folder, env=user.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert json.loads((user.folder / "results/model.json").read_text())["slope"] == pytest.approx(3)
    runs = [(run["name"], run["state"], run["attempts"], run["step"]) for run in user.json("ls")]
    assert runs == [("drill", "succeeded", 2, 100), ("longer", "succeeded", 1, 400), ("first", "succeeded", 1, 100)]
    assert cloud.billing() == []


def test_bash_completes_commands_and_options(user):
    script = """
        eval "$(trainctl --show-completion)"
        COMP_WORDS=(trainctl des) COMP_CWORD=1; _trainctl_completion trainctl; echo "${COMPREPLY[@]}"
        COMP_WORDS=(trainctl model register --al) COMP_CWORD=3; _trainctl_completion trainctl; echo "${COMPREPLY[@]}"
    """
    assert subprocess.check_output(["bash", "-c", script], env=user.env, text=True).split() == ["destroy", "--alias"]
