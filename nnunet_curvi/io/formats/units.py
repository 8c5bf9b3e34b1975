"""The units of length that file headers name."""

MILLIMETRES_PER_UNIT = {
    "meter": 1e3,
    "cm": 10.0,
    "mm": 1.0,
    "micron": 1e-3,
    "um": 1e-3,
    "µm": 1e-3,
    "\\u00B5m": 1e-3,  # as ImageJ escapes it
    "nm": 1e-6,
}
