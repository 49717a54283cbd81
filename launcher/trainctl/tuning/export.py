"""A study as a file that Optuna and its dashboard open."""

import json
import tempfile
from pathlib import Path

import optuna
from optuna.storages import RDBStorage
from optuna.storages.journal import JournalFileBackend, JournalStorage

from trainctl.records.journal import Op

SQLITE_SUFFIXES = (".db", ".sqlite", ".sqlite3")


def write_study(ops: list[Op], path: Path) -> None:
    """SQLite if the name says so, and else a journal. The file appears whole or not at all."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".trainctl-") as scratch:
        (made := Path(scratch, "study.log")).write_text("".join(json.dumps(op) + "\n" for op in ops))
        if path.suffix.lower() in SQLITE_SUFFIXES:
            made = _as_sqlite(made, ops[0]["study_name"])
        made.replace(path)


def _as_sqlite(journal: Path, name: str) -> Path:
    with tempfile.TemporaryDirectory() as plain:  # a URL cannot hold every folder's name
        database = RDBStorage(f"sqlite:///{plain}/study.db")
        source = JournalStorage(JournalFileBackend(str(journal)))
        optuna.copy_study(from_study_name=name, from_storage=source, to_storage=database)
        database.engine.dispose()
        (target := journal.with_suffix(".db")).write_bytes(Path(plain, "study.db").read_bytes())
    return target
