"""`curvi apply`."""


def apply() -> None:
    raise NotImplementedError
