"""What a job has done, kept so that it may die at any byte.

1. An image is done only if a line of `fingerprints.jsonl` names both its file as it is now and the
   digest of a whole line of results. So neither file needs to be written, or to survive, first.
2. A running job only appends, and compaction replaces whole files.
3. Compaction loses no result that it has not replaced: that of an image which has left the input or
   now fails is set aside, and comes back if the same file does.
"""

import hashlib
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from vision_decode.jobs.folder import FAILURES, FINGERPRINTS, RESULTS, SET_ASIDE, replacing
from vision_decode.jobs.lines import Appender, line_at, scan, to_line
from vision_decode.jobs.scratch import from_key, open_scratch, to_key

_SCHEMA = """
CREATE TABLE fingerprints (digest TEXT PRIMARY KEY, fingerprint TEXT) WITHOUT ROWID;
CREATE TABLE results (name BLOB PRIMARY KEY, digest TEXT, aside INT, offset INT, current INT) WITHOUT ROWID;
"""


def has_results(folder: Path) -> bool:
    return any((folder / name).exists() and (folder / name).stat().st_size for name in (RESULTS, SET_ASIDE))


class Ledger:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        (folder / FAILURES).unlink(missing_ok=True)  # each is about to be tried again
        with ExitStack() as files:
            self._index = files.enter_context(closing(open_scratch(_SCHEMA)))
            self._results, self._fingerprints, self._failures = (
                files.enter_context(closing(Appender(folder / name))) for name in (RESULTS, FINGERPRINTS, FAILURES)
            )
            self._read()
            self._files = files.pop_all()

    def keep(self, name: str, fingerprint: str) -> bool:
        """Whether this file's result is here already. If so, it will be part of the finished job."""
        query = "SELECT aside, offset FROM results JOIN fingerprints USING (digest) WHERE name = ? AND fingerprint = ?"
        found = self._index.execute(query, (to_key(name), fingerprint)).fetchone()
        if not found:
            return False
        aside, offset = found
        if aside:
            with (self._folder / SET_ASIDE).open("rb") as file:
                offset = self._results.append(line_at(file, offset))
        update = "UPDATE results SET aside = 0, offset = ?, current = 1 WHERE name = ?"
        self._index.execute(update, (offset, to_key(name)))
        return True

    def add(self, record: dict[str, Any], fingerprint: str) -> None:
        line = to_line(record)
        offset, digest = self._results.append(line), _digest(line)
        self._fingerprints.append(_fingerprint_line(record["image"], fingerprint, digest))
        self._index.execute("REPLACE INTO fingerprints VALUES (?, ?)", (digest, fingerprint))
        self._index.execute("REPLACE INTO results VALUES (?, ?, 0, ?, 1)", (to_key(record["image"]), digest, offset))

    def fail(self, name: str, cause: str) -> None:
        self._failures.append(to_line({"image": name, "error": cause}))

    def compact(self) -> int:
        """Leaves one line for each current image, sorted by name. Returns how many results are set aside."""
        for appender in (self._results, self._fingerprints):
            appender.close()  # Windows replaces no open file
        aside = self._index.execute("SELECT count(*) FROM results WHERE NOT current").fetchone()[0]
        if aside:
            self._rewrite(SET_ASIDE, current=False)
        self._rewrite(RESULTS, current=True)
        if not aside:
            (self._folder / SET_ASIDE).unlink(missing_ok=True)
        query = "SELECT name, fingerprint, digest FROM results JOIN fingerprints USING (digest) ORDER BY name"
        with replacing(self._folder / FINGERPRINTS, None) as file:
            for name, fingerprint, digest in self._index.execute(query):
                file.write(_fingerprint_line(from_key(name), fingerprint, digest))
        return int(aside)

    def close(self) -> None:
        self._files.close()

    def _read(self) -> None:
        with (self._folder / FINGERPRINTS).open("rb") as file:
            rows = ((str(row.get("digest")), str(row.get("fingerprint"))) for _, _, row in scan(file) if row)
            self._index.executemany("REPLACE INTO fingerprints VALUES (?, ?)", rows)
        for name in (SET_ASIDE, RESULTS):  # a later line replaces an earlier one
            if (self._folder / name).exists():
                with (self._folder / name).open("rb") as file:
                    lines = (
                        (to_key(record["image"]), _digest(line), name == SET_ASIDE, offset)
                        for offset, line, record in scan(file)
                        if record
                    )
                    self._index.executemany("REPLACE INTO results VALUES (?, ?, ?, ?, 0)", lines)

    def _rewrite(self, name: str, *, current: bool) -> None:
        rows = self._index.execute("SELECT aside, offset FROM results WHERE current = ? ORDER BY name", (current,))
        with replacing(self._folder / name, None) as new, ExitStack() as files:
            paths = (self._folder / RESULTS, self._folder / SET_ASIDE)
            old = [files.enter_context(path.open("rb")) for path in paths if path.exists()]
            for aside, offset in rows:
                new.write(line_at(old[aside], offset))


def _digest(line: bytes) -> str:
    return hashlib.sha256(line.strip()).hexdigest()[:24]


def _fingerprint_line(name: str, fingerprint: str, digest: str) -> bytes:
    return to_line({"image": name, "fingerprint": fingerprint, "digest": digest})
