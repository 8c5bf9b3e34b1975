"""The `"curvi"` key of a configuration in the plans."""

import difflib
import inspect
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    field_validator,
)

from nnunet_curvi.htc.connectivity import Pairs
from nnunet_curvi.htc.loss import CenterlineForm, HTCLoss
from nnunet_curvi.ssl.geometry import Directions
from nnunet_curvi.ssl.layers import Combine
from nnunet_curvi.ssl.operator import Backend
from pnp_postprocess.core.errors import InputError


class Options(BaseModel):
    """`docs/training.md` explains each. None leaves the trainer's own value."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    num_epochs: PositiveInt | None = None
    num_iterations_per_epoch: PositiveInt | None = None
    num_val_iterations_per_epoch: PositiveInt | None = None
    save_every: PositiveInt | None = None
    initial_lr: PositiveFloat | None = None
    enable_deep_supervision: bool | None = None
    optimizer: Literal["muon", "sgd", "adam"] = "muon"
    mirroring: bool = True
    seed: NonNegativeInt | None = None

    ssl_directions: Directions = "xyzw"
    ssl_length: Annotated[int, Field(ge=3)] = 9
    ssl_combine: Combine = "concat"
    ssl_stages: list[NonNegativeInt] | None = None
    ssl_learn_offsets: bool = True
    ssl_backend: Backend = "auto"

    mask_weight: NonNegativeFloat = 1.0
    centerline_weight: NonNegativeFloat | None = None
    connectivity_weight: NonNegativeFloat = 0.1
    pieces_weight: NonNegativeFloat = 0.1
    centerline_form: CenterlineForm = "cldice"
    connectivity_pairs: Pairs = "foreground"

    gap_weight: NonNegativeFloat = 1.0
    cross_entropy_weight: NonNegativeFloat = 20.0

    @field_validator("ssl_length")
    @classmethod
    def _has_a_centre(cls, length: int) -> int:
        if length % 2 == 0:
            raise ValueError("should be odd")
        return length

    def of_loss(self) -> dict[str, Any]:
        """The options that are arguments of `HTCLoss`."""
        return self.model_dump(include=set(inspect.signature(HTCLoss).parameters))

    @staticmethod
    def of(configuration: Mapping[str, Any]) -> "Options":
        given = configuration.get("curvi", {})
        where = 'The "curvi" key of the plans'
        if not isinstance(given, dict):
            raise InputError(f'{where} must hold an object, such as {{"num_epochs": 100}}.')
        for key in sorted(given.keys() - Options.model_fields.keys()):
            nearest = difflib.get_close_matches(key.lower(), Options.model_fields, n=1, cutoff=0)
            raise InputError(f'{where} has no option "{key}". Did you mean "{nearest[0]}"?')
        try:
            return Options(**given)
        except ValidationError as error:
            first = error.errors()[0]
            raise InputError(
                f'{where} has "{first["loc"][0]}": {first["input"]!r}. {first["msg"]}.'
            ) from None


def stored_options(checkpoint: Mapping[str, Any]) -> Options:
    """The options with which a checkpoint was trained."""
    arguments = checkpoint["init_args"]
    stored = arguments["plans"]["configurations"][arguments["configuration"]].get("curvi", {})
    if "pieces_weight" not in stored:  # version 0.1.0, which left these defaults unnamed
        weight = 0.3 if arguments["configuration"] == "2d" else 0.2
        stored = {"optimizer": "sgd", "centerline_weight": weight, "pieces_weight": 0} | stored
    return Options(**stored)
