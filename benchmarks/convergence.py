"""Plot how the solver settles with the reconnector in its loop, on DRIVE's stock predictions.

CURVI_DATA=... python benchmarks/convergence.py PICTURE [other 2D reconnector files]
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from reconnection import predictions
from scoring import score, summarize

from pnp_postprocess import Reconnector
from pnp_postprocess.fbpd.probability import iterate, start_solver
from pnp_postprocess.rules import RULES

PASSES = range(1, 13)
PANELS = {"change": "Change of u, as a share", "cldice": "clDice of u", "reach": "reach of u"}

picture, *files = map(Path, sys.argv[1:])
priors = {"shipped": Reconnector.shipped(2)} | {file.stem: Reconnector.open(file) for file in files}
cases = predictions("drive/test/stock_nnunet")[:8]
figure = Figure(figsize=(10, 3), layout="constrained")
axes = dict(zip(PANELS, figure.subplots(1, len(PANELS)), strict=True))
for name, prior in priors.items():
    solvers = [start_solver(c.probabilities, smoothing=RULES["normal"].smoothing) for c in cases]
    rows = []
    for _ in PASSES:
        change = np.mean([next(iterate(solver, prior)) for solver in solvers])
        scores = [score(s.u > 0.5, c.truth) for s, c in zip(solvers, cases, strict=True)]
        rows.append({"change": change, **summarize(scores)})
    for key, panel in axes.items():
        panel.plot(PASSES, [row[key] for row in rows], marker=".", label=name)
        panel.set(title=PANELS[key], xlabel="Iterations with the prior")
axes["change"].axhline(RULES["normal"].settled_change, color="grey", ls=":", label="settled")
axes["change"].set_yscale("log")
axes["change"].legend()
figure.savefig(picture, dpi=90)
