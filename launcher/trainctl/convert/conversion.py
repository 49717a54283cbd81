"""Chooses the converter for a file, and checks what it has made."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trainctl.convert import deepsquare, vertex, wandb
from trainctl.convert.draft import Draft
from trainctl.convert.fields import Fields, Inexpressible
from trainctl.convert.files import as_yaml, read_documents
from trainctl.convert.skypilot import task
from trainctl.errors import UsageError
from trainctl.spec import foreign
from trainctl.spec.check import check
from trainctl.spec.faults import either
from trainctl.spec.model import Spec
from trainctl.spec.python_values import document_of

_CONVERTERS: dict[str, Callable[[Fields, Draft], None]] = {
    foreign.SKYPILOT: task.convert,
    foreign.WANDB: wandb.convert,
    foreign.VERTEX: vertex.convert,
    foreign.DEEPSQUARE: deepsquare.convert,
}


@dataclass(frozen=True)
class Conversion:
    source: str
    """This says what the file was, such as `a SkyPilot task`."""
    spec: dict[str, Any]
    """Its relative paths start from the current folder."""
    notes: tuple[str, ...]
    """Each names something that was left out or changed, or that the user must still do."""

    @property
    def text(self) -> str:
        return as_yaml(self.spec)


def convert_file(path: Path) -> Conversion:
    """Raises UsageError if the file has no known format, or if no spec can mean the same."""
    try:
        data = _one_job(read_documents(path))
        if not (source := foreign.foreign_format(data, least_signs=0)):
            raise Inexpressible(_why_unknown(data))
        fields, draft = Fields(data), Draft(path.absolute().parent)
        _CONVERTERS[source](fields, draft)
        for name in fields.unread():
            draft.note(name, "trainctl has nothing like this, so it is left out.")
        spec = draft.finished()
        check(Spec, document := document_of(spec))
        if document.faults:
            raise Inexpressible("its spec would be refused. " + " ".join(fault.message for fault in document.faults))
    except Inexpressible as error:
        raise UsageError(f"{path} cannot be converted: {error}") from None
    return Conversion(source, spec, tuple(draft.notes))


def _one_job(documents: list[Any]) -> dict[str, Any]:
    if not documents or not all(isinstance(document, dict) for document in documents):
        raise Inexpressible("expected lines of 'field: value'. Check that this is the file that describes the job.")
    if len(documents) == 2 and documents[0].keys() == {"name"}:  # a SkyPilot pipeline begins with its name
        documents = [documents[0] | documents[1]]
    if len(documents) > 1:
        raise Inexpressible(
            "it holds several tasks, and a spec is one run. Put each in a file of its own, convert those, "
            "and chain the runs with 'trainctl up --after'."
        )
    return dict(documents[0])


def _why_unknown(data: dict[str, Any]) -> str:
    if data.keys() & {"run", "hpo_meta", "job_meta"}:
        return "it has fields of trainctl's own, so it seems to be a spec already. Check it with 'trainctl validate'."
    return f"it is not {either(_CONVERTERS)}. Write a spec by hand, starting from 'trainctl init'."
