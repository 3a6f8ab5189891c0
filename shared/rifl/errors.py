"""The exception tree. Every message names the cause and the remedy."""

from collections.abc import Collection, Sequence


class RiflError(Exception):
    """A failure that the user can act on. Commands print it without a traceback."""


class InputError(RiflError, ValueError):
    """A file, option or argument is wrong."""


class ColumnError(InputError):
    """Some of the wanted columns are absent or unreadable; the others may be sound."""

    def __init__(self, message: str, columns: Collection[str]) -> None:
        super().__init__(message)
        self.columns = columns


class AbsentColumnsError(ColumnError):
    def __init__(self, message: str, columns: Collection[str], header: Sequence[str]) -> None:
        super().__init__(message, columns)
        self.header = header  # the names that the table has


class TrustError(RiflError):
    """A signature, hash or recomputation does not hold."""


class UnreachableError(RiflError):
    """The coordinator or a database did not answer; trying again may work."""


class LoginError(UnreachableError):
    """A database refused the login. Trying again could lock the account."""


class StillWritingError(UnreachableError):
    """A data file is changing."""


class RefusedError(RiflError):
    """The coordinator answered with an error."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class FitError(RiflError):
    """A model cannot be fitted. `reason` is a refusal code; the message stays at the site."""

    def __init__(self, reason: str, message: str, columns: Collection[str] = ()) -> None:
        super().__init__(message)
        self.reason = reason
        self.columns = columns  # of the study, where a fault in the data lies in some
