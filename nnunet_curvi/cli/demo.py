import tempfile
from pathlib import Path
from typing import Annotated

from typer import Option

from nnunet_curvi.cli.console import out, print_table
from nnunet_curvi.io.log import timed
from nnunet_curvi.nnunet.versions import require_supported_nnunet
from nnunet_curvi.nnunet.workspace import Workspace
from pnp_postprocess.core.errors import InputError

MARK = ".curvi-demo"


def demo(
    output: Annotated[Path, Option("-o", help="The folder for the picture and the work.")] = Path(
        "curvi-demo"
    ),
) -> None:
    """Train, predict and reconnect on built-in data, through nnU-Net's own commands.

    Example: curvi demo -o curvi-demo
    """
    require_supported_nnunet()
    if (
        output.exists()
        and not (output / MARK).exists()
        and (output.is_file() or any(output.iterdir()))
    ):
        raise InputError(f"{output} holds other files. Give -o a new or empty folder.")
    output.mkdir(parents=True, exist_ok=True)
    (output / MARK).touch()
    work = Workspace(Path(tempfile.mkdtemp(prefix="run-", dir=output)), workers=1)

    with timed("Synthetic vessel images"):
        from nnunet_curvi.pipelines import demonstration

        demonstration.write_data(work.folder)
    model = ("-tr", "SSLHTCTrainer", "-p", "curviPlans")
    schedule = (
        "num_epochs=2",
        "num_iterations_per_epoch=80",
        "num_val_iterations_per_epoch=2",
    )
    work.run("nnUNetv2_plan_and_preprocess", "-d", 1, "-c", "2d", "-np", 1, "-npfp", 1)
    work.run(
        "curvi", "plan", "-d", 1, "--preset", "cpu", *(f"--set={setting}" for setting in schedule)
    )
    work.run("nnUNetv2_train", 1, "2d", 0, *model, "-device", "cpu")
    work.run(
        "nnUNetv2_predict", "-i", "images", "-o", "predicted", "-d", 1, "-c", "2d", "-f", 0, *model,
        "-device", "cpu", "--save_probabilities", "-npp", 0, "-nps", 0,
    )  # fmt: skip
    work.run("curvi", "determine", "-d", 1, "-o", ".")
    work.run(
        "nnUNetv2_apply_postprocessing",
        "-i",
        "predicted",
        "-o",
        "postprocessed",
        "-pp_pkl_file",
        "postprocessing.pkl",
        "-np",
        1,
    )
    work.run("curvi", "refine", "-i", "predicted", "-o", "refined", "--report")
    work.run(
        "curvi",
        "segment",
        "-i",
        "retina.png",
        "--fov",
        "retina_fov.png",
        "-o",
        "retina_vessels.png",
    )

    print_table("\nMeans over the test images", demonstration.scores(work.folder))
    demonstration.draw(work.folder, output / "demo.png")
    out.print(
        f"\nThe picture is {output / 'demo.png'}\n"
        f"Each bridge is shown in {output / work.folder.name / 'refined' / 'report.html'}"
    )
