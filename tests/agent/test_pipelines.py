"""A crash behind a pipe fails the script, and every other pipeline means what it means to plain `bash -e`."""

import subprocess
import sys

import pytest

from tests.support import judges
from tests.support.commands import Running
from tests.support.user import write_files
from trainctl.agent.commands.lines import explain
from trainctl.agent.shell.notes import failed_stage_warning
from trainctl.agent.shell.rewriting import CHECKS

PYTHON = f"#!{sys.executable}\n"
FILES = {
    "crash.py": PYTHON + "print('step 1\\n', end='')\nraise SystemExit(7)",  # one write, as ranks share the pipe
    "raises.py": "print('step 1')\nraise ValueError('no good')",
    "killed.py": "import os\nos.kill(os.getpid(), 9)",
    "fine.py": "print('step 1')",
    "a_lot.py": "for n in range(10**7): print(n)",
    "filter.py": "import sys\nfor line in sys.stdin: print(line, end='')",
    "first.py": "print(input())",
    "bin/some-trainer": PYTHON + "raise SystemExit(7)",
    "bin/some-tool": "#!/bin/sh\nexit 7",
    "last.sh": "#!/bin/bash\necho start\npython crash.py | tee log",
    "strict.sh": "set -eu\npython crash.py | tee log\ntouch went-on",
    "lax.sh": "python crash.py | tee log\necho done",
    "sub/self.sh": 'cd "$(dirname "${BASH_SOURCE[0]}")"\npython ../fine.py | cat\necho "$0" $# "$1" $LINENO $- *.sh',
    "settings.sh": "export SETTING=kept",
}
has_bash_5 = subprocess.run(["bash", "-c", "((BASH_VERSINFO >= 5))"]).returncode == 0 and sys.platform == "linux"


def on_bash_5(*values):
    return pytest.param(*values, marks=pytest.mark.skipif(not has_bash_5, reason="it needs bash 5 on Linux"))


def warning(running):
    return failed_stage_warning(running.attempt, running.command.tracebacks.saw_broken_pipe)


@pytest.mark.parametrize(
    "script",
    [
        "python crash.py 2>&1 | tee log",
        "echo data | python crash.py | sed s/^/:/ | tee log  # a comment",
        "python crash.py | grep loss",
        "python crash.py | head -100",
        "python crash.py | python filter.py",
        "python crash.py | while read -r line; do echo $line; done",
        "cd . && A=1 python -u \\\n  crash.py |\n  tee log",
        "for seed in 1 2; do python crash.py | tee log; touch went-on; done",
        "for seed in 1 2; do python crash.py; done 2>&1 | tee log",
        "train() { python crash.py | tee log; touch went-on; }; train",
        "main() { date; python crash.py; }\nmain | tee log",
        "{ python crash.py | cat; } | tee log",
        "if true; then case a in a) time python crash.py | tee log ;; esac; fi",
        "timeout 100 env A=1 nice -n 5 stdbuf -oL ./crash.py | tee log",
        'logged() { "$@" | tee log; }; logged python crash.py',
        "COMMAND='python crash.py'; $COMMAND | tee log",
        "some-trainer | tee log",
        "python - <<'EOF' | tee log\n# it's not | a pipe )\nraise SystemExit(7)\nEOF",
        "set -uC; IFS=,; trap 'echo bye' EXIT; python crash.py | cat",
        "python crash.py | tee log; exit $?",
        "bash -c 'python crash.py | tee log'",
        on_bash_5("(python crash.py |& tee log; touch went-on)"),
        on_bash_5("./last.sh"),
        on_bash_5("timeout 100 bash last.sh | cat"),
        on_bash_5("bash strict.sh"),
    ],
)
def test_a_crash_behind_a_pipe_ends_the_script_with_the_programs_code(tmp_path, script):
    running = Running(tmp_path, f"{script}\ntouch went-on", FILES).finish()
    assert (running.code, running.names("went-on")) == (7, []), running.output


@pytest.mark.parametrize(
    ("script", "code"),
    [
        ("python killed.py | tee log", 137),
        ("python raises.py 2>&1 | python filter.py", 1),
        ("pyton a.py | cat", 127),
        ("COMMAND='python raises.py'; eval \"$COMMAND\" | tee log", 1),
    ],
)
def test_so_does_a_signal_an_exception_or_a_missing_interpreter(tmp_path, script, code):
    assert Running(tmp_path, script, FILES).finish().code == code


@pytest.mark.parametrize(
    ("launcher", "script"),
    [
        *((launcher, "python crash.py | tee log") for launcher in ("tensorflow", "mxnet")),
        pytest.param("mpi", "python crash.py | tee log", marks=pytest.mark.long),
        pytest.param("torchrun", "python crash.py | tee log", marks=pytest.mark.long),
        pytest.param("shell", "torchrun crash.py 2>&1 | sed 's/^/[job] /' | tee log", marks=pytest.mark.long),
    ],
)
def test_every_launcher_reports_the_programs_own_code(tmp_path, launcher, script):
    running = Running(tmp_path, script, FILES, launcher).finish()
    code, last_lines = explain(running.code, running.lines)
    assert (running.code != 0, code, last_lines[-1].endswith("step 1")) == (True, 7, True), running.output


@pytest.mark.parametrize(
    "script",
    [
        "yes | head -1",
        "python a_lot.py 2>/dev/null | cat | head -1",
        "python a_lot.py 2>/dev/null | python first.py",
        "grep absent fine.py | wc -l; ls missing | wc -l; no-nvidia-smi | head; diff fine.py crash.py | head -1",
        "x=$(grep absent fine.py | cut -f1); y=`python crash.py | cat`; echo $x $y",
        "if python crash.py | cat; then echo yes; fi; while python crash.py | cat; do echo once; break; done",
        "! python crash.py | cat; echo $?",
        "python crash.py | cat && echo and; python crash.py | cat || echo or",
        "check() { python crash.py | cat; }; if check; then echo yes; fi; check && echo and",
        'python crash.py | cat\necho "${PIPESTATUS[@]}"',
        'show() { echo "${PIPESTATUS[@]}"; }; python crash.py | cat; show',
        "python crash.py | cat; echo $?",
        "set +e; python crash.py | cat; python fine.py | grep absent; echo $?; python crash.py | cat",
        "set +e; trap 'echo trapped' ERR; python fine.py | grep absent; python crash.py | cat",
        "set +e; trap 'echo trapped' ERR; python fine.py | sh -c 'cat; exit 1'",
        "python fine.py | sh -c 'cat; exit 3'",
        "set -x; python fine.py | cat >log; echo next",
        "set -o pipefail; python a_lot.py 2>/dev/null | sh -c 'exit 3'",
        "set -o pipefail; python crash.py | grep absent",
        "trap 'echo trapped $? $LINENO >&2' ERR\npython fine.py | grep absent",
        "python fine.py \\\n | cat\n\nno-such-command",
        "{ python fine.py; grep absent fine.py; } | cat",
        "python crash.py | cat & wait $!",
        "timeout 0.1 python -c 'import time; time.sleep(100)' | cat",
        "echo 'python crash.py | cat' \"a | $(echo ')' | cat)\"; cat <<EOF\npython crash.py | cat\nEOF",
        "a=(1 '|' 2); [[ a =~ (a|b) ]] && ((1 | 2)); case b in a | b) python fine.py | cat ;; esac",
        'f() { python fine.py | cat; }; env -i PATH="$PATH" bash -c "$(declare -f f); f"',
        "bash -u sub/self.sh 'an argument' sub/self.sh; bash lax.sh",
        "python fine.py | cat\nif then",
    ],
)
def test_any_other_script_does_what_it_does_under_plain_bash(tmp_path, script):
    running = Running(tmp_path, f"{script}\necho the end", FILES).finish()
    write_files(tmp_path, {"attempt/run.sh": f"{script}\necho the end\n"})
    plain = subprocess.run(
        ["bash", "-e", running.attempt / "run.sh"],
        cwd=running.workdir,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert (running.code, sorted(running.lines)) == (plain.returncode, sorted(plain.stdout.splitlines()))


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("true\nsome-tool | tee log", "'some-tool' exited with code 7 in the pipeline on line 2 of 'run'"),
        ("python crash.py | tee log && echo evaluated", "'python crash.py' exited with code 7"),
        ("set +e; python crash.py | tee log", "without 'set -e'"),
        ("git -C missing log | cat", "may not be a training program"),
        on_bash_5("bash lax.sh", "line 1 of lax.sh"),
    ],
)
def test_a_failed_stage_that_may_matter_gets_a_warning(tmp_path, script, expected):
    running = Running(tmp_path, script, FILES).finish()
    assert (running.code, expected in warning(running)) == (0, True)


def test_a_broken_pipe_and_a_search_that_finds_nothing_get_no_warning(tmp_path):
    script = "python a_lot.py | head -1; yes | head -1; grep absent fine.py | wc -l; nvidia-smi | head"
    running = Running(tmp_path, script, FILES).finish()
    assert "BrokenPipeError" in running.output
    assert (running.code, warning(running), running.command.tracebacks.error) == (0, None, None)


def test_the_users_own_bash_env_is_still_read(tmp_path, monkeypatch):
    monkeypatch.setenv("BASH_ENV", "./settings.sh")
    assert Running(tmp_path, "unset SETTING; bash -c 'echo $SETTING'", FILES).finish().lines == ["kept"]


@pytest.mark.long
def test_the_shell_code_passes_shellcheck():
    for path in CHECKS.parent.glob("*.sh"):
        judges.shellcheck(path.read_text())
