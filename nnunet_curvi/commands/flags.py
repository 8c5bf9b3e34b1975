"""Flags that several commands share, spelled as nnU-Net's."""

from pathlib import Path
from typing import Annotated

from typer import Option

Dataset = Annotated[str, Option("-d", help="The dataset's number or name.")]
Configuration = Annotated[str | None, Option("-c", help="Needed if several were trained.")]
Plans = Annotated[str | None, Option("-p", help="Needed if several were trained.")]
Trainer = Annotated[str | None, Option("-tr", help="Needed if several were trained.")]
Output = Annotated[Path, Option("-o", help="The folder for the results.")]
ReconnectorFile = Annotated[Path | None, Option(help="Your own, from export-reconnector.")]
Device = Annotated[str, Option("-device", help="cpu, cuda or mps.")]
