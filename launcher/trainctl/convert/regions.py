"""Carries over a region or a zone. A spec names zones only, and the workspace file chooses the regions."""

from trainctl.clouds import open_cloud
from trainctl.convert.draft import Draft
from trainctl.spec.load import load_workspace
from trainctl.spec.model import Spec
from trainctl.spec.workspace import FILE_NAME


def place(draft: Draft, field: str, cloud: str, region: str, zone: str) -> None:
    if not (region or zone):
        return
    offered = open_cloud(cloud, load_workspace(None)).machines.zones(Spec(run="true"))
    if zone in offered:
        draft.put("zones", [zone])
    elif not zone and region in offered.values():
        if len(set(offered.values())) > 1:
            draft.put("zones", [name for name, its_region in offered.items() if its_region == region])
    else:
        advice = f"To run there, put '{cloud}: {{region: {region or zone.rpartition('-')[0]}}}' in {FILE_NAME}"
        if zone:
            advice += f", and 'zones: [{zone}]' in the spec"
        draft.note(field, f"{zone or region} is not in this folder's workspace, so it is left out. {advice}.")
