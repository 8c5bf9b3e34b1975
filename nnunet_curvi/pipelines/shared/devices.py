import torch

from pnp_postprocess.core.errors import InputError


def require_device(name: str) -> None:
    if not getattr(torch, name).is_available():
        raise InputError(f"torch finds no {name} device here. Pass -device cpu.")
