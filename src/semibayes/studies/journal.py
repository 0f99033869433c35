"""The folder that holds a run's finished tasks: `study.json` says whose they are, and `tasks.jsonl` has a line each."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import semibayes as sb
from semibayes.studies.fingerprint import fingerprint
from semibayes.studies.tasks import Outcome
from semibayes.tables.output import PathLike, atomic_write, check_output


class Journal:
    """For tasks whose values are plain JSON. The folder is created, or checked to be this study's, at once."""

    def __init__(self, folder: PathLike, identity: Mapping[str, Any]) -> None:
        self.folder = Path(folder).expanduser()
        self._path = self.folder / "tasks.jsonl"
        manifest = self.folder / "study.json"
        wanted = json.loads(
            json.dumps({**identity, "semibayes version": sb.__version__, "semibayes code": _own_code()})
        )
        self._study = fingerprint(wanted)[:16]
        with self._as_input_error():
            self.folder.mkdir(parents=True, exist_ok=True)
            check_output(self._path)
            self._records = list(self._read())
            found = _read_json(manifest.read_bytes()) if manifest.exists() else None
            ours = found is not None and "semibayes version" in found
            if not ours and (manifest.exists() or self._path.exists()):
                raise sb.InputError(f"'{folder}' holds a study.json or tasks.jsonl that cannot be resumed. {_ADVICE}")
            if found is not None and found != wanted and self._records:
                raise sb.InputError(f"'{folder}' holds the results of {_difference(found, wanted)}. {_ADVICE}")
        if found != wanted:
            with atomic_write(manifest) as draft:
                draft.write_text(json.dumps(wanted, indent=2), "utf-8")

    def finished(self) -> dict[str, Outcome]:
        """A task whose record is damaged counts as not done."""
        outcomes = {}
        for record in self._records:
            with suppress(KeyError, sb.InputError):
                if record["study"] == self._study:
                    outcomes[record["task"]] = Outcome(self._restored(record["value"]), tuple(record["warnings"]))
        return outcomes

    def add(self, key: str, outcome: Outcome) -> None:
        value = self._stored(key, outcome.value)
        record = json.dumps({"study": self._study, "task": key, "warnings": outcome.warnings, "value": value})
        # The line break comes first, so that a line cut short by a crash spoils no other.
        with self._as_input_error(), self._path.open("ab") as file:
            file.write(f"\n{record}".encode())

    def _stored(self, key: str, value: Any) -> Any:
        return value

    def _restored(self, value: Any) -> Any:
        return value

    def _read(self) -> Iterator[dict[str, Any]]:
        if self._path.exists():
            with self._path.open("rb") as file:
                yield from filter(None, map(_read_json, file))

    @contextmanager
    def _as_input_error(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise sb.InputError(f"Cannot keep results in the folder '{self.folder}': {error.strerror}.") from None


class FitJournal(Journal):
    """For tasks whose values are fits, each of which is saved in a file of its own."""

    def _stored(self, key: str, value: Any) -> str:
        name = f"{fingerprint((self._study, key))[:24]}.fit"
        value.save(self.folder / name)
        return name

    def _restored(self, value: str) -> Any:
        return sb.load(self.folder / value)


_ADVICE = "Choose another folder, or empty this one to start again."


@cache
def _own_code() -> str:
    """An install from a repository can change while its version number does not."""
    return fingerprint([path.read_bytes() for path in sorted(Path(sb.__file__).parent.rglob("*.py"))])


def _read_json(text: bytes) -> dict[str, Any] | None:
    try:
        value = json.loads(text)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def _difference(found: Mapping[str, Any], wanted: Mapping[str, Any]) -> str:
    if found.get("study") != wanted["study"]:
        return f"another study, {found.get('study')!r}"
    changes = []
    for name, value in wanted.items():
        if found.get(name) != value:
            was, now = json.dumps(found.get(name)), json.dumps(value)
            changes.append(f"{name} (was {was}, now {now})" if max(len(was), len(now)) <= 60 else name)
    return f"a run that differs from this one in its {' and '.join(changes)}"
