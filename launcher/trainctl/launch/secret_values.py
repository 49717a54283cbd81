"""The values of a spec's secrets. They go from the caller's environment or `env_file` only to the secret store."""

import json
import os

from trainctl.errors import UsageError
from trainctl.spec.model import Spec

MAX_BYTES = 25_000  # of one secret in Key Vault


def secret_values(spec: Spec) -> dict[str, str]:
    """A secret that has no value is empty here."""
    return {name: spec.secret_values.get(name) or os.environ.get(name, "") for name in spec.private_variables}


def read_secrets(spec: Spec) -> str:
    """Returns the values as one JSON object."""
    values = secret_values(spec)
    if missing := [name for name, value in values.items() if not value]:
        if spec.env_file:
            raise UsageError(
                f"These secrets have no value in your environment or in {spec.env_file}: {', '.join(missing)}. "
                f"Give the file that has them with '--set env_file=PATH', or run 'export {missing[0]}=...' first. "
                "Nothing was created."
            )
        raise UsageError(
            f"The spec's secrets and hooks come from your environment, where these are unset or empty: "
            f"{', '.join(missing)}. Run 'export {missing[0]}=...' first. Nothing was created."
        )
    if spec.notify:
        _check_hooks({name: values[name] for name in spec.notify})
    if len(text := json.dumps(values)) > MAX_BYTES:
        raise UsageError(f"The secrets are over {MAX_BYTES // 1000} kB together. Pass a token that fetches the rest.")
    return text


def _check_hooks(urls: dict[str, str]) -> None:
    from trainctl.messages.send import hook

    if unknown := [name for name, url in urls.items() if not hook(url)]:
        raise UsageError(
            f"notify: {unknown[0]} holds no URL that Apprise knows. Give one like https://example.org/hook, "
            "https://hooks.slack.com/services/... or mailto://user:password@example.org. Nothing was created."
        )
