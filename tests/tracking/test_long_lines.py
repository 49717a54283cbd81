"""A line that is too long for the metrics files."""

import tracemalloc
from pathlib import Path
from types import SimpleNamespace

import pytest

from trainctl.agent.runtime.reports import MAX_LINE_BYTES, Reports
from trainctl.records.timings import Timings


@pytest.fixture
def job(tmp_path):
    lines, warnings = [], {}
    metrics = SimpleNamespace(write=lambda new, attempt: lines.extend(new))
    node = SimpleNamespace(
        folder=tmp_path,
        job=SimpleNamespace(metric_patterns=(), timings=Timings()),
        **dict.fromkeys(["workdir", "output_dir", "checkpoint_dir"], tmp_path / "attempt"),
        step_file=tmp_path / "step",
        metrics=metrics,
        vm_settings=None,
        warnings=SimpleNamespace(warn=warnings.setdefault),
    )
    (tmp_path / "attempt").mkdir()
    reports = Reports(node, 1, SimpleNamespace(messages=list, position=lambda: None))
    return SimpleNamespace(files=reports.begin(list), collect=reports.collect, lines=lines, warnings=warnings)


@pytest.mark.parametrize("variable", ["TRAINCTL_METRICS_FILE", "CLOUD_ML_HP_METRIC_FILE"])
def test_a_line_of_300_mb_is_left_out_in_bounded_memory_and_its_neighbours_count(job, variable):
    tracemalloc.start()
    with open(job.files[variable], "wb", buffering=0) as file:
        file.write(b'{"loss": 1.0}\n')
        file.truncate(file.seek(300 * 10**6))
        job.collect()
        file.write(b'{"loss": 666.0}\n{"loss": 2.0}\n{"loss": 3.0}')  # the first is the end of the long line
        job.collect(last=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert job.lines == ['{"loss": 1.0}', '{"loss": 2.0}', '{"loss": 3.0}']
    assert peak < 20 * 10**6
    (warning,) = job.warnings.values()
    assert f"${variable} is longer than the limit of" in warning


def test_the_limit_is_exact_and_a_file_that_starts_again_is_read_again(job):
    path, longest = Path(job.files["TRAINCTL_METRICS_FILE"]), "x" * MAX_LINE_BYTES
    path.write_text(f"a\n{longest}\n" * 3 + "unfinished")
    job.collect()
    assert (job.lines == ["a", longest] * 3, job.warnings) == (True, {})
    job.lines.clear()
    path.write_text(f"{longest}x\nb\n{longest}x")
    job.collect()
    path.write_text("c\n")
    job.collect()
    assert (job.lines, len(job.warnings)) == (["b", "c"], 1)


def test_the_warning_reaches_status(user):
    user.spec("""
        head -c 3000000 /dev/zero | tr '\\0' 1 >> $TRAINCTL_METRICS_FILE
        printf '\\n{"loss": 0.5}\\n' >> $TRAINCTL_METRICS_FILE
    """)
    status = user.up()
    assert status["metrics"] == {"loss": 0.5}
    assert any("1,048,576 bytes" in warning for warning in status["warnings"])
