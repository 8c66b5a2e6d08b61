"""The paths that a command writes to: whether it may, and how no file is lost."""

import errno
import fcntl
import hashlib
import os
import stat
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from xbench.errors import UsageError, XbenchError


def check_writable(path: str, option: str, may_exist: bool) -> None:
    if os.path.lexists(path) and not os.path.isfile(path):
        raise UsageError(f"{option} {path}: that is not a plain file; name one")
    if os.path.exists(path) and not may_exist:
        raise UsageError(f"{option} {path}: it exists. Add --force to replace it, or --resume")
    try:
        if not os.path.basename(path):
            raise IsADirectoryError(errno.EISDIR, "it names no file")
        tempfile.TemporaryFile(dir=os.path.dirname(os.path.realpath(path))).close()
    except OSError as error:
        raise UsageError(
            f"{option} {path}: cannot write there ({error.strerror}); choose or create a folder"
        ) from None


@contextmanager
def reserved(path: str, option: str, may_exist: bool) -> Iterator[None]:
    """Checks that results can be saved there, and keeps every other run from doing so."""
    check_writable(path, option, may_exist=True)
    real = Path(os.path.realpath(path))
    # The results file is replaced as a whole, so a lock on the file itself would not last.
    lock = real.with_name(f".xbench-{hashlib.sha256(os.fsencode(real.name)).hexdigest()[:16]}.lock")
    try:
        descriptor = _locked(lock)
    except BlockingIOError:
        raise UsageError(
            f"{option} {path}: another xbench is saving to it. Wait for it, or choose another name"
        ) from None
    except OSError as error:
        raise UsageError(f"{option} {path}: cannot lock {lock} ({error.strerror})") from None
    try:
        check_writable(path, option, may_exist)
        yield
    finally:
        with suppress(OSError):
            lock.unlink()
        os.close(descriptor)


def _locked(lock: Path) -> int:
    """Not filelock: this lock file is removed afterwards, and may lie where flock fails."""
    while True:
        descriptor = os.open(lock, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            raise
        except OSError:  # some cluster file systems have no locks, and saving there must work
            return descriptor
        if os.fstat(descriptor).st_nlink:  # otherwise its last holder has just removed it
            return descriptor
        os.close(descriptor)


def check_distinct(path: str, option: str, others: Iterable[str | None], what: str) -> None:
    for other in filter(None, others):
        both_exist = os.path.exists(path) and os.path.exists(other)
        same_name = os.path.realpath(other) == os.path.realpath(path)
        if same_name or (both_exist and os.path.samefile(path, other)):
            raise UsageError(f"{option} {path}: that is {what}; choose another name")


def write_whole(path: str, data: bytes) -> None:
    """Replaces the file in one step, so that a failure leaves the old one."""
    real = Path(os.path.realpath(path))
    aside = real.with_name(f".xbench-{os.getpid()}.tmp")
    try:
        aside.touch()
        if real.exists():  # its mode comes before the data, which may be private
            aside.chmod(real.stat().st_mode | stat.S_IWUSR)
        aside.write_bytes(data)
        aside.replace(real)
    except OSError as error:
        raise XbenchError(f"cannot write {path}: {error.strerror}") from None
    finally:
        aside.unlink(missing_ok=True)
