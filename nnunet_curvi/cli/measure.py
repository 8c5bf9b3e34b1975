"""`curvi measure`."""


def measure() -> None:
    raise NotImplementedError
