"""The solver's own iterates, as the reconnector's training input."""

import numpy as np
import torch
from torch import Tensor

from pnp_postprocess.fbpd.probability import start_solver
from pnp_postprocess.fbpd.solver import Solver
from pnp_postprocess.reconnector.synth.anatomy import log_uniform

SMOOTHING_RANGE = (0.002, 0.03)  # of λ
SCAN_CHANCE = 0.5  # that a pair keeps its scan


class IteratePool:
    """Pairs that stay for several training steps, each of which is an iteration of their solvers.

    So no pass of the network is wasted. New pairs take random places, which lets a few stay for
    twenty iterations or more: those teach the network to leave its own result alone.

    Args:
        passes: how many steps a pair stays, on average.
    """

    data: Tensor
    targets: list[Tensor]

    def __init__(self, passes: int, device: torch.device) -> None:
        self._passes = passes
        self._device = device
        self._solvers: dict[int, Solver] = {}
        self._rng = np.random.default_rng(torch.initial_seed())

    def admit(self, data: Tensor, targets: list[Tensor]) -> None:
        """The first pairs fill all places."""
        size = self._passes * len(data)
        if self._solvers:
            places = self._rng.permutation(size)[: len(data)].tolist()
        else:
            places = list(range(size))
            data, *targets = (torch.cat([tensor] * self._passes) for tensor in (data, *targets))
            self.data, *self.targets = (t.to(self._device, copy=True) for t in (data, *targets))
        for place, pair in zip(places, data, strict=True):
            if self._rng.random() > SCAN_CHANCE:
                pair[1:] = 0
            smoothing = log_uniform(self._rng, *SMOOTHING_RANGE)
            self._solvers[place] = start_solver(pair[0].numpy(), smoothing=smoothing)
        index = torch.tensor(places, device=self._device)
        for kept, new in zip((self.data, *self.targets), (data, *targets), strict=True):
            kept[index] = new.to(self._device, non_blocking=True)

    def descend(self) -> Tensor:
        """The network's input: each solver's p, and the scan."""
        p = torch.from_numpy(np.stack([solver.descend() for solver in self._solvers.values()]))
        return torch.cat([p[:, None].to(self._device), self.data[:, 1:]], dim=1)

    def accept(self, refined: Tensor) -> None:
        """The network's output. Half precision may have overflowed in it."""
        iterates = refined[:, 0].nan_to_num().cpu().numpy()
        for solver, u in zip(self._solvers.values(), iterates, strict=True):
            solver.accept(u)
