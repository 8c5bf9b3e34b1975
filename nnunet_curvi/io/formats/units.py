"""The units of length that file headers name."""

_SPELLINGS = {
    1e3: ("m", "meter", "metre"),
    10.0: ("cm", "centimeter", "centimetre"),
    1.0: ("mm", "millimeter", "millimetre"),
    # ImageJ escapes the micro sign, which case folding turns into the Greek letter.
    1e-3: ("um", "μm", "\\u00b5m", "\\u03bcm", "micron", "micrometer", "micrometre"),
    1e-6: ("nm", "nanometer", "nanometre"),
}


def millimetres_per(unit: str) -> float | None:
    """None for any other unit, such as pixels."""
    spelled = unit.strip().casefold().removesuffix("s")
    return next((size for size, spellings in _SPELLINGS.items() if spelled in spellings), None)
