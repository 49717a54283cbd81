import socket

from tests.support.clouds import assert_nothing_left, on
from tests.support.hooks import Hook
from tests.support.sweeps import REPORT, block
from tests.support.waiting import until


@on("local", "gcp")
def test_a_webhook_gets_each_event_once_from_the_nodes_and_broken_hooks_hurt_nothing(user, cloud):
    script = 'echo "hook: [$HOOK]"; if [ $TRAINCTL_ATTEMPT = 1 ]; then sleep 1000; fi'
    with Hook() as hook, Hook(500) as refusing, socket.create_server(("127.0.0.1", 0)) as silent:
        user.env |= {
            "HOOK": hook.url,
            "REFUSING": refusing.url,
            "SILENT": f"json://127.0.0.1:{silent.getsockname()[1]}",
        }
        user.spec(script, nodes=2, resources={"spot": True}, name="<b>job</b>", notify=["HOOK", "REFUSING", "SILENT"])
        run_id = user.up("--detach")["id"]
        until(lambda: hook.titles)
        user.run("preempt", "--node", 0)
        until(lambda: not cloud.billing())
    assert sorted(hook.titles) == [
        f"<b>job</b> {what}" for what in ("has ended: succeeded", "has started", "was preempted")
    ]
    assert all(f"trainctl status {run_id}" in message["message"] for message in hook.received)
    assert sorted(refusing.titles) == sorted(hook.titles)
    logs = user.run("logs").out
    assert "hook: []" in logs
    assert "the hook in REFUSING did not take it" in logs
    assert "t0ps3cret" not in logs


def test_a_following_launcher_lets_the_end_be_sent_and_a_sweep_is_one_piece_of_news(user, cloud):
    with Hook() as hook:
        user.env["HOOK"] = hook.url
        user.spec(REPORT, name="a", notify="HOOK", sweep=block(4, 2))
        user.up()
        user.spec("true", name="b", notify="HOOK", setup="exit 3")
        user.up(code=1)
    assert sorted(hook.titles) == ["a has ended: succeeded", "a has started", "b has ended: failed (setup_failed)"]
    assert hook.received[-1]["type"] == "failure"
    assert_nothing_left(cloud)


def test_a_hook_that_cannot_work_is_refused_without_showing_it(user):
    user.spec("true", notify=["https://hooks.slack.com/services/T0/B0/s3cret"])
    assert "Export it as a variable" in user.run("validate", code=2).err
    user.spec("true", notify=["HOOK"])
    assert "unset or empty: HOOK" in user.run("up", code=2).err
    user.env["HOOK"] = "slak://s3cret"
    said = user.run("up", code=2).err
    assert "HOOK holds no URL that Apprise knows" in said
    assert "s3cret" not in said
