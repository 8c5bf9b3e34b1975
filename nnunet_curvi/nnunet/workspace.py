"""Run nnU-Net's commands and ours in a folder of their own, whatever the user's variables say."""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from nnunet_curvi.io.log import timed
from nnunet_curvi.nnunet.lookup import register_trainers
from pnp_postprocess.core.errors import InputError


class Workspace:
    def __init__(self, folder: Path, *, workers: int) -> None:
        self.folder = folder.resolve()
        self.variables = {
            f"nnUNet_{part}": str(self.folder / part) for part in ("raw", "preprocessed", "results")
        }
        for path in self.variables.values():
            Path(path).mkdir(parents=True, exist_ok=True)
        self.variables |= {"nnUNet_def_n_proc": str(workers), "nnUNet_n_proc_DA": str(workers)}

    def run(self, program: str, *arguments: object, **variables: str) -> str:
        """Run a command to its end, print its time, and return what it printed."""
        # The commands lie beside this Python even where its environment was never activated.
        places = [sysconfig.get_path("scripts"), str(Path(sys.argv[0]).parent), *os.get_exec_path()]
        words = [program, *map(str, arguments)]
        register_trainers()
        with timed(shlex.join(words)):
            done = subprocess.run(
                [shutil.which(program, path=os.pathsep.join(places)) or program, *words[1:]],
                cwd=self.folder,
                env=os.environ | self.variables | variables,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                errors="replace",
            )
            with (self.folder / "commands.log").open("a", encoding="utf-8") as log:
                log.write(f"$ {shlex.join(words)}\n{done.stdout}\n")
            if done.returncode:
                raise InputError(
                    f"{program} failed. All it printed is in {log.name}, and ends:\n"
                    f"{done.stdout[-2000:]}"
                )
        return done.stdout
