"""The definition of the Logic App that deletes a resource group, and then itself. Importing this needs no Pulumi."""

import math
from typing import Any

_MANAGEMENT, _STORAGE = "https://management.azure.com/", "https://storage.azure.com/"
_SCHEMA = "https://schema.management.azure.com/providers/Microsoft.Logic/schemas/2016-06-01/workflowdefinition.json#"

Action = dict[str, Any]


def definition(
    group: str, own_id: str, identity: object, delete_after: str, lease_url: str | None, recheck_seconds: float
) -> dict[str, Any]:
    """`group` and `own_id` are ids. A lease that cannot be read has not expired, so that leaves the deadline."""

    def http(method: str, uri: str, audience: str, **more: object) -> Action:
        authentication = {"type": "ManagedServiceIdentity", "identity": identity, "audience": audience}
        return {"type": "Http", "inputs": {"method": method, "uri": uri, "authentication": authentication, **more}}

    def delete(uri: str) -> Action:
        # Otherwise it would wait on a URL that this identity may not read.
        return http("DELETE", uri, _MANAGEMENT) | {"operationOptions": "DisableAsyncPattern"}

    group_url = f"{_MANAGEMENT}{group[1:]}?api-version=2021-04-01"
    while_in_time: dict[str, Action] = {}
    if lease_url:
        headers = {"x-ms-version": "2019-02-02", "x-ms-date": "@{utcNow('r')}"}
        read_lease = http("GET", lease_url, _STORAGE, headers=headers)
        look_again = _in_turn(
            let_agents_recover={
                "type": "Wait",
                "inputs": {"interval": {"count": math.ceil(recheck_seconds), "unit": "Second"}},
            },
            read_lease_again=read_lease,
            if_still_expired=_if_past("body('read_lease_again')['expires']", _in_turn(delete_silent=delete(group_url))),
        )
        while_in_time = _in_turn(
            read_lease=read_lease, if_expired=_if_past("body('read_lease')['expires']", look_again)
        )
    if_gone = _if(
        {"equals": ["@actions('find_group')?['outputs']?['statusCode']", 404]},
        _in_turn(delete_watchdog=delete(f"{_MANAGEMENT}{own_id[1:]}?api-version=2019-05-01")),
        _in_turn(if_overdue=_if_past(f"'{delete_after}'", _in_turn(delete_overdue=delete(group_url)), while_in_time)),
    )
    return {
        "$schema": _SCHEMA,
        "contentVersion": "1.0.0.0",
        "triggers": {"tick": {"type": "Recurrence", "recurrence": {"frequency": "Minute", "interval": 5}}},
        "actions": {
            "find_group": http("GET", group_url, _MANAGEMENT) | {"runAfter": {}},
            "if_gone": if_gone | {"runAfter": {"find_group": ["Succeeded", "Failed", "TimedOut"]}},
        },
    }


def _in_turn(**actions: Action) -> dict[str, Action]:
    """Each runs only if the one before has succeeded."""
    before = [{}, *({name: ["Succeeded"]} for name in actions)]
    return {name: action | {"runAfter": after} for (name, action), after in zip(actions.items(), before, strict=False)}


def _if(condition: dict[str, Any], then: dict[str, Action], otherwise: dict[str, Action] | None = None) -> Action:
    return {"type": "If", "expression": {"and": [condition]}, "actions": then, "else": {"actions": otherwise or {}}}


def _if_past(moment: str, then: dict[str, Action], otherwise: dict[str, Action] | None = None) -> Action:
    return _if({"greater": ["@ticks(utcNow())", f"@ticks({moment})"]}, then, otherwise)
