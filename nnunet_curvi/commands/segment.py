def segment() -> None:
    pass
