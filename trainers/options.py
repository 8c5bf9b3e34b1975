"""The `"curvi"` key of a configuration in the plans."""

import difflib
import inspect
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from nnunetv2.utilities.plans_handling.plans_handler import PlansManager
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
    model_validator,
)

from nnunet_curvi.htc.connectivity import Pairs
from nnunet_curvi.htc.loss import CenterlineForm, HTCLoss
from nnunet_curvi.ssl.backends import Backend
from nnunet_curvi.ssl.geometry import Directions
from nnunet_curvi.ssl.layers import Combine
from pnp_postprocess.core.errors import InputError

LOSS_ARGUMENTS = inspect.signature(HTCLoss).parameters
# Plans that set one of these, and no placement, ask for the replacing form.
OF_REPLACING_FORM = {"ssl_stages", "ssl_combine"}
# Stored weights fit only a network that was built with the same values of these.
OF_NETWORK = {
    "ssl_placement",
    "ssl_directions",
    "ssl_length",
    "ssl_branch_stages",
    *OF_REPLACING_FORM,
}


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
    mirroring: bool | list[NonNegativeInt] = True
    seed: NonNegativeInt | None = None
    finetune_from: str | None = None

    ssl_placement: Literal["branch", "replace"] = "branch"
    ssl_branch_stages: list[NonNegativeInt] | None = None
    ssl_directions: Directions = "xyzw"
    ssl_length: Annotated[int, Field(ge=3)] | None = None
    ssl_combine: Combine = "concat"
    ssl_stages: list[NonNegativeInt] | None = None
    ssl_learn_offsets: bool = True
    ssl_backend: Backend = "auto"

    mask_weight: NonNegativeFloat = LOSS_ARGUMENTS["mask_weight"].default
    centerline_weight: NonNegativeFloat | None = LOSS_ARGUMENTS["centerline_weight"].default
    connectivity_weight: NonNegativeFloat = LOSS_ARGUMENTS["connectivity_weight"].default
    pieces_weight: NonNegativeFloat = LOSS_ARGUMENTS["pieces_weight"].default
    centerline_form: CenterlineForm = LOSS_ARGUMENTS["centerline_form"].default
    connectivity_pairs: Pairs = LOSS_ARGUMENTS["connectivity_pairs"].default

    gap_weight: NonNegativeFloat = 0.5
    cross_entropy_weight: NonNegativeFloat = 20.0
    passes_per_pair: PositiveInt | None = None

    @field_validator("ssl_length")
    @classmethod
    def _has_a_centre(cls, length: int | None) -> int | None:
        if length is not None and length % 2 == 0:
            raise ValueError("should be odd")
        return length

    @model_validator(mode="before")
    @classmethod
    def _placement_follows_its_options(cls, given: dict[str, Any]) -> dict[str, Any]:
        return {"ssl_placement": "replace"} | given if OF_REPLACING_FORM & given.keys() else given

    def of_network(self) -> dict[str, Any]:
        return self.model_dump(include=OF_NETWORK)

    def of_loss(self) -> dict[str, Any]:
        """The options that are arguments of `HTCLoss`."""
        return self.model_dump(include=set(LOSS_ARGUMENTS))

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
            options = Options(**given)
        except ValidationError as error:
            first = error.errors()[0]
            raise InputError(
                f'{where} has "{first["loc"][0]}": {first["input"]!r}. {first["msg"]}.'
            ) from None
        if options.ssl_placement == "branch" and options.ssl_stages is not None:
            raise InputError(f'{where} has "ssl_stages", but branches take "ssl_branch_stages".')
        return options


def stored_options(checkpoint: Mapping[str, Any]) -> Options:
    """The options with which a checkpoint was trained."""
    arguments = checkpoint["init_args"]
    plans = PlansManager(arguments["plans"])
    return Options.of(plans.get_configuration(arguments["configuration"]).configuration)
