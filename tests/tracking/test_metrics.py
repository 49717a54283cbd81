import csv
import io
import json
import subprocess

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.jobs import job
from tests.support.user import write_files
from trainctl.agent.telemetry.metrics import MetricShipper
from trainctl.records import codec
from trainctl.records.metrics import Column, MetricChunk, parse_point
from trainctl.reports.metrics import Curve, Metrics
from trainctl.runs.run import Run
from trainctl.store.bucket import Bucket
from trainctl.store.metric_columns import StoredChunk
from trainctl.store.run import RunStore

ESCAPE = "\x1b]0;owned\x07"


def test_what_is_logged_is_drawn_and_exported_and_stays_text(user):
    script = f"""
        import os, numpy, torch, trainctl
        os.environ["RANK"] = os.environ["NODE_RANK"]
        for step in range(50):
            loss = torch.tensor(numpy.nan if step == 7 else 50.0 - step, requires_grad=True)
            trainctl.log({{"loss": loss, "rank": numpy.int8(os.environ["RANK"])}}, step=numpy.int64(step))
        trainctl.log({{"=1+1": -1, {ESCAPE!r}: 2, 'a,"b"': 3}})
        trainctl.log({{"own": 1}}, every_rank=True)
    """
    user.spec("python train.py", {"train.py": script}, nodes=2, name=ESCAPE, labels={ESCAPE: ESCAPE})
    status = user.up()
    assert (status["metrics"]["loss"], status["metrics"]["rank"], status["step"]) == (1, 0, 49)
    drawn = user.run("metrics").out
    assert "loss: 1 at step 49; 1 not finite, first at step 7" in drawn
    assert any("\u2800" < character <= "\u28ff" for character in drawn)
    rows = list(csv.reader(io.StringIO(exported := user.run("metrics", "--csv").out)))
    assert {("'=1+1", "0", "-1.0"), ('a,"b"', "0", "3.0"), ("loss", "7", "nan")} < set(map(tuple, rows))
    assert [point["name"] for point in user.json("metrics", "--name", "own*")] == ["own/rank0", "own/rank1"]
    assert "no metric matches" in user.run("metrics", "--name", "los", code=2).err
    others = [user.run(*command).out for command in (["ls"], ["status"], ["team"], ["compare", status["id"]])]
    assert "\x1b" not in "".join([drawn, exported, *others])


@pytest.mark.long
def test_compare_shows_differences_commits_and_results(user):
    def git(*arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
        return subprocess.check_output(["git", *identity, *arguments], cwd=user.folder, text=True).strip()

    user.spec("""echo '{"loss": '$LR'}' >> $TRAINCTL_METRICS_FILE""", env={"LR": 0.5, "SAME": 1}, labels={"team": "a"})
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "First"]):
        git(*command)
    first = user.up()
    write_files(user.folder, {"new.py": ""})
    second = user.up("--set", "env.LR=0.25", "--set", "labels.team=b")
    assert [first["git"], second["git"]] == [{"commit": git("rev-parse", "HEAD"), "dirty": d} for d in (False, True)]
    found = user.json("compare", first["id"], second["id"])
    assert found["differences"].keys() == {"env.LR", "labels.team", "git", "code"}
    assert (found["differences"]["env.LR"], found["metrics"]) == (["0.5", "0.25"], {"loss": [0.5, 0.25]})
    assert ["loss", "0.5", "0.25"] in map(str.split, user.run("compare", first["id"], second["id"]).out.splitlines())

    assert [run["id"] for run in user.json("ls", "--label", "team=a")] == [first["id"]]
    assert user.json("ls", "--owner", "bob") == []
    assert [(one["name"], one["runs"]) for one in user.json("team")["owners"]] == [("alice", 2)]
    for entry in user.home.glob("bucket/runs/*/log/*"):  # an ended run's log is not read again
        entry.write_text("damaged")
    assert [run["metrics"] for run in user.json("ls")] == [{"loss": 0.25}, {"loss": 0.5}]
    next(user.home.glob("cache/*")).write_text("{")
    assert "is damaged" in user.run("ls", code=3).err


@given(st.lists(st.floats(), min_size=1, max_size=300), st.integers(1, 20))
def test_thinning_keeps_the_ends_the_extremes_and_a_sign_of_what_is_not_finite(values, stretches):
    values = np.array(values)
    thin = Curve("x", np.arange(len(values)), values).thinned(stretches)
    finite, kept = values[np.isfinite(values)], thin.values[np.isfinite(thin.values)]
    assert len(thin.steps) <= 3 * stretches + 2
    assert (thin.steps[0], thin.steps[-1]) == (0, len(values) - 1)
    assert (kept.min(initial=0), kept.max(initial=0)) == (finite.min(initial=0), finite.max(initial=0))
    assert (len(kept) == len(thin.values)) == (len(finite) == len(values))


def test_a_long_run_opens_from_its_packs_and_then_follows_its_chunks(tmp_path):
    store = RunStore(Bucket.folder(tmp_path / "bucket"), job().id)
    shipper = MetricShipper(store, store.keys.metrics, "node", "vm", tmp_path, every=1000)

    def log(steps):
        for step in steps:
            shipper.write([json.dumps({"step": step, "loss": -step})], attempt=1)
            shipper.flush(0)

    log(range(520))
    for chunk in sorted(tmp_path.glob("bucket/runs/*/metrics/node/0*"))[:512]:
        chunk.unlink()
    assert (reader := Metrics(Run(None, store, job()))).read()[0].steps.tolist() == list(range(520))
    log(range(520, 800))
    assert reader.read()[0].values.tolist() == [-step for step in range(800)]


def test_curves_are_the_same_in_whatever_order_their_names_are_asked_for(tmp_path):
    store = RunStore(Bucket.folder(tmp_path / "bucket"), job().id)
    shipper = MetricShipper(store, store.keys.metrics, "node", "vm", tmp_path, every=1000)
    names = ["loss", "loss2", '{"name": "loss"}', '], "unreadable": ', "back\\", "λ"]
    reader = Metrics(Run(None, store, job()))
    for step, asked in enumerate([[], *([name] for name in names[:-1]), None, ["loss", "absent"]]):
        for attempt in (2 * step + 1, 2 * step + 2):
            shipper.write([json.dumps({"step": step} | {name: attempt + n for n, name in enumerate(names)})], attempt)
        shipper.flush(0)
        assert (reader.names(), reader.chunks) == (sorted(names), step + 1)
        assert {curve.name: curve.values.tolist() for curve in reader.read(asked)} == {
            name: [2 * one + 2 + n for one in range(step + 1)]
            for n, name in enumerate(names)
            if asked is None or name in asked
        }


def test_a_chunk_in_another_layout_gives_the_same_columns():
    chunk = MetricChunk("vm", (Column("a", 1, [0], [1.0]), Column("b", 1, [0], ["NaN"])))
    stored = StoredChunk(json.dumps(json.loads(codec.encode(chunk)), separators=(",", ":")).encode(), "url")
    assert (stored.names(), stored.decode_only(["b"]).columns) == (["a", "b"], chunk.columns[1:])


def test_the_last_values_keep_the_loss_among_many_numbered_metrics(tmp_path):
    store = RunStore(Bucket.folder(tmp_path / "bucket"), job().id)
    shipper = MetricShipper(store, store.keys.metrics, "node", "vm", tmp_path, every=1000)
    for point in ({f"grad_norm/layer{n}": n for n in range(64)} | {"loss": 2}, {"val/top5": 1}):
        shipper.write([json.dumps(point)], attempt=1)
        shipper.flush(0)
    shipper.publish_latest()
    (record,) = tmp_path.glob("bucket/runs/*/latest/*")
    values = json.loads(record.read_text())["values"]
    assert (len(values), values["loss"], values["val/top5"]) == (50, 2, 1)


def test_nested_values_get_joined_names():
    line = '{"step": 1, "val": {"loss": 0.5, "top": {"5": 1}, "split": "dev"}, "lr": 0.1}'
    assert parse_point(line) == (1, {"val/loss": 0.5, "val/top/5": 1, "lr": 0.1})
