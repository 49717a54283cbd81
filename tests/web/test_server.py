import http.client
import json

import psutil

from tests.support.web import served


def test_it_is_read_only_for_loopback_and_serves_nothing_but_a_runs_files(user):
    user.spec("cd $TRAINCTL_OUTPUT_DIR; mkdir a; echo '<script>' > 'a/b %.html'; seq 300000")
    files = f"/api/runs/{(run_id := user.up('--detach')['id'])}/files"
    user.run("wait")
    address = served(user).removeprefix("http://")

    def ask(path, method="GET", **headers):
        (connection := http.client.HTTPConnection(address)).request(method, path, headers=headers)
        return (reply := connection.getresponse()).status, reply.read(), reply.headers

    listening = psutil.Process(user.started[-1].process.pid).net_connections()
    assert [one.laddr.ip for one in listening if one.status == "LISTEN"] == ["127.0.0.1"]
    assert ask("/api/runs", Host="localhost:9")[0] == 200
    for path in ("/", "/api/runs", "/static/main.js"):
        assert {
            ask(path, Host=host)[0] for host in ("example.org", "127.0.0.1.example.org", "localhost.example.org")
        } == {400}
    assert {ask("/api/runs", method)[0] for method in ("POST", "PUT", "DELETE")} == {405}

    (listed,) = json.loads(ask(files)[1])["files"]
    status, body, headers = ask(f"{files}/{listed['key']}")
    assert (status, body, headers["Content-Disposition"].split(";")[0]) == (200, b"<script>\n", "attachment")
    for outside in ("../job.json", "../../job.json", "%2e%2e%2f%2e%2e%2fjob.json", "%252e%252e/job.json", "a"):
        assert ask(f"{files}/{outside}")[0] == 404
    assert {ask(path)[0] for path in ("/static/../app.py", "/api/runs/..", "/api/runs/%00")} == {404}

    tail = json.loads(ask(f"/api/runs/{run_id}/logs")[1])
    assert (tail["skipped"], [line["text"] for line in tail["lines"]]) == (True, list(map(str, range(299001, 300001))))
    hit, end = map(json.loads, ask(f"/api/runs/{run_id}/search?text=150000")[1].splitlines())
    assert (hit["text"], end) == ("150000", {"more": False})
    assert ask(f"/api/runs/{run_id}/logs?after=[]")[0] == 400
    assert ask(f"/api/runs/{run_id}/log.txt")[1].count(b"\n") == 300000
    assert "Give another with --port" in user.run("ui", "--port", address.split(":")[1], code=2).err
