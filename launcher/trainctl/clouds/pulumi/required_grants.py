"""The grants that a run's data and image need. They are on things that trainctl did not make, so it only names them."""

from collections.abc import Callable
from typing import Literal

from trainctl.records.job import Job
from trainctl_infra.graph import Grant

Access = Literal["read", "write", "pull"]


def required_grants(job: Job, grant_for: Callable[[Access, str], tuple[str, str, str] | None]) -> list[Grant]:
    wanted: list[tuple[Access, str, str]] = [
        ("read", data.source.url, f"read the input '{data.name}'") for data in job.inputs if not data.source.secrets
    ]
    if job.copy_to and not job.copy_to.secrets:
        wanted.append(("write", job.copy_to.url, "copy the outputs there"))
    if job.container and not job.container.password:
        wanted.append(("pull", job.container.image, "pull the container's image"))
    return [
        Grant(*grant, f"{what} (trainctl does not grant this: unless it is public, its owner must give {grant[1]})")
        for access, url, what in wanted
        if (grant := grant_for(access, url))
    ]


def mount_notes(job: Job) -> list[str]:
    urls = [data.source.url for data in job.inputs if data.is_nfs]
    return [f"The nodes' subnet must reach {url}, and be allowed to mount it." for url in urls]
