"""`make test-frameworks`."""

import json
import os
import socket
import urllib.error
import urllib.request

import pytest

from tests.support.clouds import assert_nothing_left
from tests.support.examples import assert_fitted, copy_example
from tests.support.training import free_port
from tests.support.user import REPOSITORY, TOOLS
from tests.support.waiting import until

pytestmark = pytest.mark.frameworks


@pytest.mark.parametrize(("name", "nodes"), [("horovod", 2), ("tensorflow", 2), ("tensorflow", 1), ("mxnet", 2)])
def test_every_node_ends_with_the_same_weights(user, cloud, name, nodes):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], (
        "TensorFlow probes for a cloud, so this needs a namespace."
    )
    copy_example(user, name)
    user.env["PATH"] = f"{TOOLS}/frameworks/{name}/bin{os.pathsep}{user.env['PATH']}"
    user.env["NO_GCE_CHECK"] = "true"
    status = user.up("--set=container=", f"--set=resources.nodes={nodes}")
    assert (status["step"], status["attempts"]) == (199, 1)
    assert_fitted(user, nodes)
    assert_nothing_left(cloud)


def test_distilgpt2_is_fine_tuned_across_a_preemption(user, cloud, tmp_path):
    from transformers import AutoModelForCausalLM

    copy_example(user, "finetune")
    user.workspace(timings={"grace": "60s", "lost_after": "60s"})
    spec = user.folder / "spec.yaml"
    spec.write_text(spec.read_text().replace("--steps 500", "--steps 20 --batch 2 --length 48"))
    settings = [
        f"env.MODEL={TOOLS}/frameworks/distilgpt2",
        f"inputs.text={REPOSITORY}/LICENSE",
        "env.OMP_NUM_THREADS=1",
    ]
    user.up("--detach", *(f"--set={setting}" for setting in settings))
    until(lambda: len(user.json("metrics")) > 2)
    user.run("preempt", "--node", 0)

    first, second = user.json("wait")["history"]
    assert (first["ended_by"], first["steps_lost"]) == ("notice", 0)
    assert 0 < second["from_step"] < 20
    assert [point["step"] for point in user.json("metrics", "--name=loss")] == list(range(20))
    before, after = (point["value"] for point in user.json("metrics", "--name=held_out_loss"))
    assert after < before - 0.1
    user.run("download", "-o", tmp_path / "results")
    assert AutoModelForCausalLM.from_pretrained(tmp_path / "results/model").num_parameters() > 80e6
    until(lambda: not cloud.billing())
    assert_nothing_left(cloud)


def test_jupyterlab_answers_through_a_forwarded_port_and_its_notebooks_are_kept(user, cloud):
    copy_example(user, "jupyter")
    user.env |= {"PATH": f"{TOOLS}/frameworks/jupyter/bin{os.pathsep}{user.env['PATH']}", "JUPYTER_TOKEN": "sesame-17"}
    user.up("--detach")
    until(lambda: any("is running at" in line for line in user.logs()))
    user.start("ssh", "jupyter", "-L", f"{(port := free_port())}:8888")

    def save(token):
        note = json.dumps({"type": "file", "format": "text", "content": "kept"}).encode()
        url = f"http://127.0.0.1:{port}/api/contents/note.txt?token={token}"
        try:
            return urllib.request.urlopen(urllib.request.Request(url, note, method="PUT")).status
        except urllib.error.URLError as error:
            return getattr(error, "code", None)

    assert (until(lambda: save("wrong")), save("sesame-17")) == (403, 201)
    user.run("destroy", "--yes")
    assert user.download()["note.txt"] == b"kept"
    assert "sesame-17" not in "".join(user.logs())
    assert_nothing_left(cloud)
