"""`curvi demo`."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from nnunet_curvi.io.log import timed
from nnunet_curvi.io.safely import require_empty
from nnunet_curvi.nnunet.versions import require_supported_nnunet
from nnunet_curvi.nnunet.workspace import Workspace
from nnunet_curvi.pipelines.parts.arguments import StrPath

MARKER = ".curvi-demo"  # tells a folder of an earlier demo from one with a user's files
MODEL = "-tr SSLHTCTrainer -p curviPlans -device cpu"
COMMANDS = (
    "nnUNetv2_plan_and_preprocess -d 1 -c 2d -np 1 -npfp 1",
    "curvi plan -d 1 --preset cpu --set=num_epochs=2 --set=num_iterations_per_epoch=80 "
    "--set=num_val_iterations_per_epoch=2",
    f"nnUNetv2_train 1 2d 0 {MODEL}",
    f"nnUNetv2_predict -i images -o predicted -d 1 -c 2d -f 0 {MODEL} --save_probabilities "
    "-npp 0 -nps 0",
    "curvi determine -d 1 -o .",
    "nnUNetv2_apply_postprocessing -i predicted -o postprocessed -pp_pkl_file postprocessing.pkl "
    "-np 1",
    "curvi refine -i predicted -o refined --images images --report",
    "curvi segment -i retina.png --fov retina_fov.png -o retina_vessels.png",
)


@dataclass(frozen=True)
class Demo:
    scores: list[dict[str, object]]  # means over the test images, before and after refinement
    figure: Path
    report: Path


def demo(output: StrPath = "curvi-demo") -> Demo:
    """Train, predict and reconnect on built-in data, through nnU-Net's own commands.

    Args:
        output: a folder that is new, empty, or from an earlier demo.
    """
    require_supported_nnunet()
    output = Path(output)
    if not (output / MARKER).exists():
        require_empty(output)
    output.mkdir(parents=True, exist_ok=True)
    (output / MARKER).touch()
    work = Workspace(Path(tempfile.mkdtemp(prefix="run-", dir=output)), workers=1)

    with timed("Synthetic vessel images"):
        from nnunet_curvi.pipelines.parts import demo_data

        demo_data.write_inputs(work.folder)
    for command in COMMANDS:
        work.run(*command.split())
    figure = output / "demo.png"
    demo_data.draw(work.folder, figure)
    report = output / work.folder.name / "refined" / "report.html"
    return Demo(demo_data.mean_scores(work.folder), figure, report)
