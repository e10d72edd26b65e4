"""`artifacts/<name>/`: the latest run's files, and the last accepted ones.

Whenever a run is killed, a `model.engine` here lies beside the report that accepted it and is in `last-accepted/` too.
"""

import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from orchestrator.core.errors import InputError
from orchestrator.pipeline.cache.digests import changed_error
from orchestrator.pipeline.cache.files import writing_to
from orchestrator.pipeline.cache.locks import wait_for_lock
from orchestrator.pipeline.cache.store import Cache
from orchestrator.pipeline.task import Input

ENGINE = "model.engine"
REPORTS = ("report.html", "report.md", "junit.xml", "report.json")
VERDICT_FILES = ("rejected.engine", "unverified.engine", *REPORTS, ENGINE)
NAMES = ("model.onnx.data", "model.onnx", "build.log", "run.log", *VERDICT_FILES)
"""All that this module writes or removes. They appear in this order and go in the reverse."""

Files = Mapping[str, Input | bytes]


class ArtifactFolder:
    def __init__(self, folder: Path, cache: Cache) -> None:
        self.folder = folder
        self.last_accepted = folder / "last-accepted"
        self._cache = cache
        self._staging = folder / ".staging"
        self._replaced = folder / ".last-accepted"

    def retract(self) -> None:
        """Remove the engines and reports, so that a run which goes no further leaves nothing that looks accepted."""
        if self.folder.is_dir():
            with self._locked():
                self._remove(VERDICT_FILES)

    def publish(self, files: Files, report_json: bytes, accepted: bool) -> None:
        """Make the folder hold these files and `report.json`, and no others of `NAMES`."""
        wanted = {**files, "report.json": report_json}
        if unknown := wanted.keys() - set(NAMES):
            raise ValueError(f"Add {sorted(unknown)} to NAMES, or no later run would remove them")
        if ENGINE in wanted and not accepted:
            raise ValueError(f"Only an accepted engine may be called {ENGINE}")
        with self._locked():
            try:
                stale = self._stale(self.folder, wanted)
                if not stale.issubset(REPORTS):
                    self._remove(stale.union(VERDICT_FILES))
                    stale.update(VERDICT_FILES)
                if ENGINE in wanted:
                    self._keep(wanted)
                self._update(self.folder, wanted, stale)
            except BaseException:
                with suppress(OSError):
                    self._remove(VERDICT_FILES)
                raise

    @contextmanager
    def _locked(self) -> Iterator[None]:
        # The lock is here rather than in the cache because two runs may have different caches.
        with writing_to(self.folder, "--artifacts"), wait_for_lock(self.folder / ".lock"):
            self._recover()
            try:
                yield
            finally:
                self._recover()

    def _recover(self) -> None:
        """Clear away unfinished work, this run's or a killed one's."""
        if self._replaced.exists() and not self.last_accepted.exists():
            self._replaced.rename(self.last_accepted)
        for leftover in (self._staging, self._replaced):
            shutil.rmtree(leftover, ignore_errors=True)

    def _remove(self, names: Iterable[str]) -> None:
        for name in sorted(names, key=NAMES.index, reverse=True):
            (self.folder / name).unlink(missing_ok=True)

    def _stale(self, folder: Path, wanted: Files) -> set[str]:
        return {name for name in NAMES if not self._holds(folder / name, wanted.get(name))}

    def _holds(self, path: Path, content: Input | bytes | None) -> bool:
        if content is None:
            return not path.exists()
        try:
            if isinstance(content, bytes):
                return path.stat().st_size == len(content) and path.read_bytes() == content
            same_size = path.stat().st_size == content.path.stat().st_size
            return same_size and self._cache.input(path).digest == content.digest
        except (OSError, InputError):
            return False

    def _update(self, folder: Path, wanted: Files, stale: set[str]) -> None:
        """Write everything before moving anything, so that a full disk leaves no half result."""
        fresh = {name: wanted[name] for name in NAMES if name in stale and name in wanted}
        self._stage(fresh)
        for name in stale - wanted.keys():
            (folder / name).unlink(missing_ok=True)
        for name in fresh:
            (self._staging / name).replace(folder / name)
        self._note_digests(folder, fresh)

    def _keep(self, wanted: Files) -> None:
        stale = self._stale(self.last_accepted, wanted)
        if stale.issubset(REPORTS):  # The same engine, so the old reports and the new both describe it.
            self._update(self.last_accepted, wanted, stale)
            return
        self._stage(wanted)
        self._note_digests(self._staging, wanted)
        if not _exchange(self._staging, self.last_accepted):
            with suppress(FileNotFoundError):
                self.last_accepted.rename(self._replaced)
            self._staging.rename(self.last_accepted)
        self._recover()

    def _stage(self, files: Files) -> None:
        self._staging.mkdir(exist_ok=True)
        for name, content in files.items():
            if isinstance(content, bytes):
                (self._staging / name).write_bytes(content)
                continue
            # Not a hard link: an edit here would reach the cache, and ONNX refuses external data that has links.
            shutil.copyfile(content.path, self._staging / name)
            if self._cache.input(content.path).digest != content.digest:
                raise changed_error(content.path)

    def _note_digests(self, folder: Path, files: Files) -> None:
        """Hash new copies now, so that the next run does not have to."""
        for name, content in files.items():
            if isinstance(content, Input) and self._cache.input(folder / name).digest != content.digest:
                raise changed_error(folder / name)


def _exchange(first: Path, second: Path) -> bool:
    """Swap two folders in one step, where the system can. Elsewhere `_recover` covers the gap between two renames."""
    if sys.platform != "linux":
        return False
    import ctypes

    current_folder, exchange = -100, 2  # AT_FDCWD and RENAME_EXCHANGE
    rename = getattr(ctypes.CDLL(None), "renameat2", None)
    return rename is not None and rename(current_folder, bytes(first), current_folder, bytes(second), exchange) == 0
