"""The error that is reported to the user without a traceback."""


class InputError(ValueError):
    """Something that the user can mend. The message says what is wrong and how to mend it."""
