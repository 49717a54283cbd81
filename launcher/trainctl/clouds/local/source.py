"""The copies of trainctl that local runs execute, which an upgrade cannot change under them."""

import io
import tempfile
import zipfile
from pathlib import Path

from trainctl.records import keys
from trainctl.store.bucket import Bucket
from trainctl.system import folders
from trainctl.system.home import home


def unpacked(bucket: Bucket, digest: str) -> Path:
    """Runs of one version share a copy, so that Python compiles it only once."""
    copy = home() / "agents" / digest
    if copy.exists():
        return copy
    copy.parent.mkdir(parents=True, exist_ok=True)
    partial = Path(tempfile.mkdtemp(dir=copy.parent, prefix=".partial-"))
    try:
        zipfile.ZipFile(io.BytesIO(bucket.get(keys.agent(digest)) or b"")).extractall(partial)
        partial.rename(copy)
    except OSError:
        if not copy.exists():  # if it does, another launch was first
            raise
    finally:
        folders.remove(partial)
    return copy
