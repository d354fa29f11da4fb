"""Errors that a user can act on. Messages name the file, line and field, never a patient's value."""


class CemError(Exception):
    """Base of the errors that `cem` raises on purpose."""

    exit_status = 1


class InputError(CemError):
    """A file, setting or argument cannot be used."""

    exit_status = 2


class RefusedError(CemError):
    """The privacy gate refused a model or a cohort."""

    exit_status = 3
