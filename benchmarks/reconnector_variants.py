"""Train the paper's variants of the 2D reconnector briefly, for `reconnection.py ablation`.

python benchmarks/reconnector_variants.py FOLDER
"""

import sys
from pathlib import Path

from nnunet_curvi.cli.console import show_log
from nnunet_curvi.nnunet.workspace import Workspace

# Dataset number, flags of `curvi synth`, and options of the trainer.
VARIANTS = {
    "brief": (901, (), ()),
    "no-gap-dice": (901, (), ("--set=gap_weight=0",)),
    "fill-only": (902, ("--no-clutter",), ()),
    "remove-only": (903, ("--no-gaps",), ()),
}

show_log()
work = Workspace(Path(sys.argv[1]), workers=1)
for name, (dataset, flags, options) in VARIANTS.items():
    if not list(work.folder.glob(f"raw/Dataset{dataset}_*")):
        work.run("curvi", "synth", "-d", dataset, "--cases", 150, *flags)
        work.run("nnUNetv2_plan_and_preprocess", "-d", dataset, "-c", "2d", "-np", 1, "-npfp", 1)
    brief = ("--set=num_epochs=3", "--set=num_iterations_per_epoch=200", *options)
    work.run("curvi", "plan", "-d", dataset, "-overwrite_plans_name", name, *brief)
    work.run(
        "nnUNetv2_train",
        dataset,
        "2d",
        0,
        "-tr",
        "ReconnectorTrainer",
        "-p",
        name,
        "-device",
        "cpu",
        "--c",
    )
    work.run("curvi", "export-reconnector", "-d", dataset, "-p", name, "-o", f"{name}.safetensors")
