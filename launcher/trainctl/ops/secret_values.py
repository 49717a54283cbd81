"""The values of a spec's secrets. They go from the caller's environment to the cloud's secret store alone."""

import json
import os
from collections.abc import Sequence

from trainctl.errors import UsageError

MAX_BYTES = 25_000  # of one secret in Key Vault


def read_secrets(names: Sequence[str]) -> str:
    """As one JSON object."""
    if missing := [name for name in names if not os.environ.get(name)]:
        raise UsageError(
            f"The spec's secrets come from your environment, where these are unset or empty: {', '.join(missing)}. "
            f"Run 'export {missing[0]}=...' first. Nothing was created."
        )
    if len(text := json.dumps({name: os.environ[name] for name in names})) > MAX_BYTES:
        raise UsageError(f"The secrets are over {MAX_BYTES // 1000} kB together. Pass a token that fetches the rest.")
    return text
