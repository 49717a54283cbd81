"""Where each record lies in the bucket."""

import re
from urllib.parse import unquote

from trainctl_infra.failover.records import FIRST_MOVE_KEY

RUNS = "runs"
INPUTS = "inputs"
UPLOADS = ("code", "agent")

# What a bucket cannot hold in a key: control characters, bytes that are not UTF-8, a folder bucket's `#1`, and
# on Azure a backslash or a last dot.
_UNSAFE = re.compile(r"[%\\\x00-\x1f\x7f-\x9f\udc80-\udcff]|#(?=\d+(?:/|\Z))|\.(?=/|\Z)")
_MAX_NAME_BYTES = 220
_CONTINUES = "%+/"


def code(digest: str) -> str:
    return f"code/{digest}.tar.gz"


def agent(digest: str) -> str:
    return f"agent/{digest}.zip"


def uploaded_input(digest: str) -> str:
    return f"{INPUTS}/{digest}"


def bake_report(image: str, token: str = "") -> str:
    """Returns the key of an image builder's report, or with no token the folder of all of an image's reports."""
    return f"bakes/{image}/{token}".rstrip("/")


def is_upload(key: str) -> bool:
    return bool(re.fullmatch(r"code/[0-9a-f]{64}\.tar\.gz|agent/[0-9a-f]{64}\.zip", key))


def escape(path: str) -> str:
    key = _UNSAFE.sub(lambda match: "".join(f"%{byte:02X}" for byte in match[0].encode(errors="surrogateescape")), path)
    return "/".join(map(_in_pieces, key.split("/")))


def _in_pieces(name: str) -> str:
    """A folder bucket needs room for suffixes within a file name's 255 bytes, so a long name becomes folders."""
    if len(data := name.encode()) <= _MAX_NAME_BYTES:
        return name
    piece = data[:_MAX_NAME_BYTES].decode(errors="ignore")
    return piece + _CONTINUES + _in_pieces(name[len(piece) :])


def unescape(key: str) -> str:
    return unquote(key.replace(_CONTINUES, ""), errors="surrogateescape")


def lane_id(sweep: str, index: int) -> str:
    return f"{sweep}-l{index}"


def trial_id(sweep: str, number: int) -> str:
    return f"{sweep}-t{number}"


def part_of(run_id: str) -> tuple[str, str, int] | None:
    """Splits an id into its sweep, `lanes` or `trials`, and a number. Other ids end in eight characters."""
    match = re.fullmatch(r"(.+-[a-z0-9]{8})-([lt])([0-9]{1,5})", run_id)
    return (match[1], {"l": "lanes", "t": "trials"}[match[2]], int(match[3])) if match else None


def launch_of(run_id: str) -> str:
    """Returns the id of what was launched: the run itself, or the sweep that it is a part of."""
    return part[0] if (part := part_of(run_id)) else run_id


class RunKeys:
    """The keys of one run's records. A sweep's lanes and trials are runs too, in folders below the sweep's."""

    def __init__(self, run_id: str) -> None:
        self.id = run_id
        self.root = "/".join(map(str, (RUNS, *(part_of(run_id) or [run_id]))))
        self.job = f"{self.root}/job.json"
        self.lease = f"{self.root}/lease"
        self.route = f"{self.root}/plan"
        self.ended = f"{self.root}/ended"
        self.moves = f"{self.root}/moves"
        self.followers = f"{self.root}/followers"
        self.cleanup = f"{self.root}/cleanup"
        self.heartbeats = f"{self.root}/nodes"
        self.boot_failures = f"{self.root}/boot-failures"
        self.last_start = f"{self.root}/last-start"
        self.warnings = f"{self.root}/warnings"
        self.logs = f"{self.root}/logs"
        self.outputs = f"{self.root}/outputs"
        self.attempts = f"{self.root}/attempts"
        self.trials = f"{self.root}/trials"
        self.snapshot = f"{self.root}/snapshot"
        self.metrics = f"{self.root}/metrics"
        self.system = f"{self.root}/system"
        self.latest = f"{self.root}/latest"
        self.blobs = f"{self.root}/blobs"
        self.manifests = f"{self.root}/manifests"

    def move(self, number: int) -> str:
        return f"{self.moves}/{FIRST_MOVE_KEY - number}"

    def failed_preparations(self, recovery: str, vm: str) -> str:
        return f"{self.root}/failed-preparations/{recovery}/{vm}"

    def slot(self, number: int) -> str:
        return f"{self.root}/log/{number:08}"

    def journal(self, number: int) -> str:
        return f"{self.root}/journal/{number:08}"

    def marks(self, attempt: int) -> str:
        return f"{self.attempts}/{attempt}"

    def ssh_endpoint(self, token: str) -> str:
        return f"{self.root}/doors/{token}"  # live runs of the last release use this key, so it must not change

    def stacks(self, token: str, rank: int) -> str:
        return f"{self.root}/stacks/{token}/{rank}"

    def notified(self, event: str) -> str:
        return f"{self.root}/notified/{event}"

    def offers(self, attempt: int, round_number: int) -> str:
        return f"{self.root}/offers/{attempt}/{round_number}"


def chunk(folder: str, node: str, number: int) -> str:
    return f"{folder}/{node}/{number:010}"


def chunk_range(folder: str, node: str, first: int, last: int) -> str:
    """Returns the key of the object that holds these chunks of a log, one to a line."""
    return chunk(folder, node, first) + (f"-{last:010}" if last > first else "")


def pack(folder: str, node: str, number: int) -> str:
    return f"{folder}/{node}/pack-{number:06}"


def latest(folder: str, attempt: int, node: str, final: bool) -> str:
    return f"{folder}/{attempt}-{node}" + ("-final" if final else "")
