from importlib.metadata import version

from pnp_postprocess.core.errors import InputError


def require_supported_nnunet() -> None:
    """pip enforces this at install, but a checkout of nnU-Net can move on afterwards."""
    if not (found := version("nnunetv2")).startswith("2.8"):
        raise InputError(
            f"nnunet-curvi works with nnU-Net 2.8, and this is {found}. "
            "Run: pip install 'nnunetv2>=2.8,<2.9'"
        )
