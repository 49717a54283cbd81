"""`hf://` inputs, from a server that answers as the hub's documented API does."""

import contextlib
import hashlib
import re
from urllib.parse import unquote

import pytest

from tests.simcloud.web import Refusal, Response, Server

COMMITS = {
    "a" * 40: {"config.json": b"{}", "weights/a b.bin": b"old", "weights-2/no": b""},
    "b" * 40: {"config.json": b"{}", "weights/a b.bin": b"new"},
}


@pytest.fixture
def hub():
    def answer(request):
        if request.token != "hf_t0ken" or "acme/net" not in request.path:
            raise Refusal(401, "Invalid username or password.")
        verb, revision, path = re.search("/(revision|tree|resolve)/([^/]+)/?(.*)", request.path).groups()
        files = COMMITS[commit := server.main if revision == "main" else revision]
        if verb == "revision":
            server.main = "b" * 40  # someone pushes just after the launch
            return Response.json({"sha": commit})
        if verb == "resolve":
            return Response(server.damaged or files[unquote(path)])
        name, data = list(files.items())[page := int(request.query.get("cursor", 0))]
        lfs = {"lfs": {"oid": hashlib.sha256(data).hexdigest()}} if name.endswith(".bin") else {}
        response = Response.json([{"type": "file", "path": name, "size": len(data), **lfs}])
        if page + 1 < len(files):
            response.headers["Link"] = f'<{server.url}{request.path}?recursive=true&cursor={page + 1}>; rel="next"'
        return response

    with contextlib.closing(Server(answer, [])) as server:
        server.main, server.damaged = "a" * 40, None
        yield server


def test_every_node_gets_the_commit_of_the_launch_and_a_damaged_file_is_found(user, hub):
    user.env |= {"HF_ENDPOINT": hub.url, "HF_TOKEN": "hf_t0ken"}
    script = "cp -r $TRAINCTL_INPUT_DIR/. $TRAINCTL_OUTPUT_DIR"
    user.spec(script, inputs={"net": "hf://acme/net/weights"})
    assert "secrets: [HF_TOKEN]" in user.run("up", code=2).err

    user.spec(script, inputs={"net": "hf://acme/net/weights"}, secrets="HF_TOKEN")
    user.up()
    assert user.download() == {"net/a b.bin": b"old"}
    hub.damaged = b"bad"
    status = user.up(code=1)
    assert (status["reason"], "not as the hub lists it" in status["message"]) == ("input_failed", True)
