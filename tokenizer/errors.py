"""Errors that a user can act on. Messages name the file, line and field, never a patient's value."""


class CemError(Exception):
    """Base of the errors that `cem` raises on purpose."""

    exit_status = 1


class InputError(CemError):
    """A file, setting or argument cannot be used."""

    exit_status = 2


class UnknownTablesError(InputError):
    """`starter` is a mapping to start from. A table without a header shows its first row there, so it is private."""

    def __init__(self, message: str, starter: str) -> None:
        super().__init__(message)
        self.starter = starter


class RefusedError(CemError):
    """The privacy gate refused a model or a cohort."""

    exit_status = 3
