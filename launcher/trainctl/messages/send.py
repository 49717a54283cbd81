"""Sends one message to one hook. As a program it reads both from stdin, where no process list shows them."""

import json
import logging
import re
import sys

import apprise

from trainctl.records.events import Event


def hook(url: str) -> apprise.Apprise | None:
    """None if it is no URL of Apprise's. A plain web address that no service claims is sent JSON."""
    logging.getLogger("apprise").disabled = True  # it would print the URL
    for candidate in (url.strip(), re.sub("^http", "json", url.strip())):
        if (found := apprise.Apprise()).add(candidate) and len(found):
            return found
    return None


def send(event: Event, url: str) -> bool:
    found, kind = hook(url), apprise.NotifyType(event.kind)
    return bool(found and found.notify(event.body, event.title, kind, apprise.NotifyFormat.TEXT))


def main() -> None:
    request = json.load(sys.stdin)
    sys.exit(not send(Event(**request["event"]), request["url"]))
