"""SeaweedFS, a real S3-compatible server, on loopback. Benchmarks use it too."""

import contextlib
import json
import socket
import subprocess
import time
from pathlib import Path

from obstore.exceptions import BaseError
from obstore.store import S3Store

PROGRAMS = Path(__file__).parents[2] / ".tools/s3/bin"
KEY = {"S3_ID": "the-id", "S3_SECRET": "the-s3cret"}
BUCKET = "data"


def _free_ports(count):
    with contextlib.ExitStack() as held:
        return [held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


class S3:
    def __init__(self, folder):
        login = {"accessKey": KEY["S3_ID"], "secretKey": KEY["S3_SECRET"]}
        identity = {"name": "tests", "credentials": [login], "actions": ["Admin", "Read", "Write", "List"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
        ports = dict(zip(names, _free_ports(len(names)), strict=True))
        options = [
            "-s3",
            "-ip=127.0.0.1",
            "-ip.bind=127.0.0.1",
            f"-dir={folder}",
            f"-s3.config={folder}/s3.json",
            "-volume.max=100",
            "-s3.port.iceberg=0",  # its fixed port would keep a second server from starting
        ]
        with (folder / "log").open("wb") as log:
            command = [PROGRAMS / "weed", "server", *options, *(f"-{name}={port}" for name, port in ports.items())]
            self._process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log, env={"HOME": str(folder)})
        self.endpoint = f"http://127.0.0.1:{ports['s3.port']}"
        self.store = S3Store(
            BUCKET,
            endpoint=self.endpoint,
            access_key_id=KEY["S3_ID"],
            secret_access_key=KEY["S3_SECRET"],
            client_options={"allow_http": True},
        )
        self._await(folder / "log")

    def _await(self, log):
        login = f"access_key_id={KEY['S3_ID']},secret_access_key={KEY['S3_SECRET']}"
        remote = f":s3,endpoint='{self.endpoint}',{login},provider=SeaweedFS:"
        self.rclone_remote = remote + BUCKET
        while self._process.poll() is None:
            with contextlib.suppress(OSError, BaseError, subprocess.CalledProcessError):
                socket.create_connection(("127.0.0.1", int(self.endpoint.rpartition(":")[2]))).close()
                subprocess.run(
                    [PROGRAMS / "rclone", "mkdir", self.rclone_remote], check=True, capture_output=True, env={}
                )
                return self.store.put("ready", b"yes")
            time.sleep(0.2)
        raise AssertionError(log.read_text()[-2000:])

    def location(self, key, **fields):
        return {"url": f"s3://{BUCKET}/{key}", "endpoint": self.endpoint, "secrets": list(KEY), **fields}

    def files(self, folder):
        keys = (found["path"] for found in self.store.list(folder).collect())
        return {key.removeprefix(f"{folder}/"): bytes(self.store.get(key).bytes()) for key in keys}

    def close(self):
        self._process.kill()
        self._process.wait()
