"""`--help` lists every command, by task and with its whole description."""

import re
import subprocess

import pytest
import typer.main

from trainctl.cli.main import GROUPS, make_app

ROOT = typer.main.get_command(make_app())


def help_in_a_pipe(user, *words, columns=80):
    return subprocess.check_output(["trainctl", *words, "--help"], env=user.env | {"COLUMNS": str(columns)}, text=True)


def test_each_command_is_listed_once_under_its_task(user):
    sections = re.findall(r"(?m)^(\w.*):\n((?:  .*\n)+)", help_in_a_pipe(user))
    listed = {title: re.findall(r"(?m)^  (\w+)", rows) for title, rows in sections}
    assert listed["Launch"] == ["up", "run", "resume"]
    assert "model" in listed["Get results"]
    assert sorted(name for names in listed.values() for name in names) == sorted(ROOT.commands)


@pytest.mark.parametrize("columns", [60, 80])
@pytest.mark.parametrize("words", [[], *([name] for name in GROUPS)], ids=["trainctl", *GROUPS])
def test_no_description_is_cut_short(user, words, columns):
    text = help_in_a_pipe(user, *words, columns=columns)
    assert max(map(len, text.splitlines())) <= columns
    group = ROOT.commands[words[0]] if words else ROOT
    for name, command in group.commands.items():
        description = command.help.partition("\n\n")[0]
        assert description.endswith(".")
        assert "".join((name + description).split()) in "".join(text.split())
