"""One run at a time in a folder, by a lock file that can be removed afterwards on any system."""

import contextlib
from pathlib import Path

import filelock

_ATTEMPTS = 20


class FolderLock:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = filelock.FileLock(path)

    def acquire(self, seconds: float = 0) -> bool:
        """Whether the lock could be had in that time. Its folder is made if need be."""
        for attempts_left in reversed(range(_ATTEMPTS)):
            before = self._file()
            try:
                self.path.parent.mkdir(parents=True, exist_ok=True)
                self._lock.acquire(timeout=seconds)
            except filelock.Timeout:
                return False
            except (FileNotFoundError, FileExistsError):
                if not attempts_left:
                    raise
                continue  # its last holder has just removed the folder
            # A lock on a file that its last holder has removed would keep nobody out.
            if (now := self._file()) is not None and before in (None, now):
                return True
            self._lock.release()
        return False

    def _file(self) -> int | None:
        try:
            return self.path.stat().st_ino
        except FileNotFoundError:
            return None

    def release(self) -> None:
        self._lock.release()

    def release_and_remove(self) -> None:
        """Remove the file, and its folder if that is then empty."""
        try:
            # Where an open file can be removed, doing so after the release could take it from the next holder.
            self.path.unlink(missing_ok=True)
        except OSError:
            # Windows refuses while anyone has it open. So there it is safe after the release, and only then.
            self._lock.release()
            with contextlib.suppress(OSError):
                self.path.unlink()
        else:
            self._lock.release()
        with contextlib.suppress(OSError):
            self.path.parent.rmdir()
