import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from shapes import tube

from nnunet_curvi import HTCLoss
from nnunet_curvi.planning.memory import PeakMemory

FORMS = ["cldice", "skeleton_dice"]


def logits_of(labels, classes=2, confidence=12.0):
    return confidence * torch.nn.functional.one_hot(labels[:, 0].long(), classes).movedim(-1, 1)


def vessel(ndim):
    return torch.from_numpy(tube((11, 11, 40)[-ndim:], (5, 5)[1 - ndim :], 0, 40, 2.3))[None, None]


@pytest.mark.parametrize("ndim", [2, 3])
def test_at_equal_dice_a_cut_costs_more_than_thinning(ndim):
    truth = vessel(ndim)
    cut, thinned = truth.clone(), truth.clone()
    cut[..., 18:22] = False
    rim = (
        truth & ~torch.from_numpy(tube(truth.shape[2:], (5, 5)[1 - ndim :], 0, 40, 1.9))
    ).nonzero()
    thinned[tuple(rim[: int(truth.sum() - cut.sum())].T)] = False
    loss = HTCLoss()
    cut_terms, thin_terms = (loss.terms(logits_of(mask), truth) for mask in (cut, thinned))
    torch.testing.assert_close(cut_terms["mask"], thin_terms["mask"])
    assert loss.total(cut_terms, ndim) > loss.total(thin_terms, ndim) + 0.002


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("ndim", [2, 3])
def test_each_term_sends_a_gradient_that_lowers_it(ndim, form):
    truth, loss = vessel(ndim), HTCLoss(centerline_form=form)
    output = torch.randn(1, 2 + 3**ndim - 1, *truth.shape[2:], requires_grad=True)
    terms = loss.terms(output[:, :2], truth, output[:, 2:])
    assert set(terms) == {"mask", "centerline", "connectivity", "pieces"}
    for name, value in terms.items():
        (gradient,) = torch.autograd.grad(value, output, retain_graph=True)
        better = output - 0.05 * gradient / gradient.abs().max()
        assert loss.terms(better[:, :2], truth, better[:, 2:])[name] < value


@given(
    st.sampled_from([(4, 5), (2, 3, 4), (1, 3, 3)]),
    st.sampled_from(["all", "foreground"]),
    st.integers(0, 99),
)
def test_connectivity_equals_a_loop_over_pairs(shape, pairs, seed):
    torch.manual_seed(seed)
    labels = torch.randint(4, (1, 1, *shape))
    steps = [step for step in itertools.product((-1, 0, 1), repeat=len(shape)) if any(step)]
    head, costs = torch.randn(1, len(steps), *shape), []
    for here, (k, step) in itertools.product(
        itertools.product(*map(range, shape)), enumerate(steps)
    ):
        there = tuple(a + d for a, d in zip(here, step, strict=True))
        if all(0 <= a < n for a, n in zip(there, shape, strict=True)):
            one, other = labels[0, 0][here], labels[0, 0][there]
            if 3 not in (one, other) and (pairs == "all" or one or other):
                same = head[0, k][here].sigmoid()
                costs.append(-torch.log(same if one == other else 1 - same))
    loss = HTCLoss(ignore_label=3, connectivity_pairs=pairs)
    found = loss.terms(torch.zeros(1, 3, *shape), labels, head)["connectivity"]
    torch.testing.assert_close(found, torch.stack(costs).mean() if costs else torch.tensor(0.0))


@pytest.mark.parametrize("regions", [False, True])
def test_ignored_voxels_get_no_gradient(regions):
    truth = vessel(3)
    ignored = torch.ones_like(truth)
    ignored[..., :6] = False
    target = (
        torch.cat([truth, truth, ignored], 1) if regions else truth.long().masked_fill(ignored, 2)
    )
    output = torch.randn(1, 28, *truth.shape[2:], requires_grad=True)
    HTCLoss(regions=regions, ignore_label=2)(output[:, :2], target, output[:, 2:]).backward()
    assert not (output.grad * ignored).any()
    assert output.grad.any()


@pytest.mark.parametrize("fill", [0, 1, 2], ids=["empty", "full", "all ignored"])
@pytest.mark.parametrize("batch_dice", [False, True])
def test_uniform_patches_give_finite_gradients(fill, batch_dice):
    output = torch.randn(2, 10, 8, 8, requires_grad=True)
    loss = HTCLoss(ignore_label=2, batch_dice=batch_dice)(
        output[:, :2], torch.full((2, 1, 8, 8), fill), output[:, 2:]
    )
    loss.backward()
    assert loss.isfinite()
    assert output.grad.isfinite().all()


def test_half_precision_sums_do_not_overflow():
    truth = torch.ones(1, 1, 400, 400).long()
    truth[..., ::4] = 0
    output = torch.randn(1, 10, 400, 400).half()
    half, single = (HTCLoss()(o[:, :2], truth, o[:, 2:]) for o in (output, output.float()))
    torch.testing.assert_close(half, single)


def test_a_swapped_class_costs_although_the_foreground_is_right():
    truth = vessel(2).long()
    swapped = truth.clone()
    swapped[..., 20:] *= 2
    right, wrong = (
        HTCLoss().terms(logits_of(labels, 3), truth)["centerline"] for labels in (truth, swapped)
    )
    assert right < 0.01
    assert wrong > 0.3


def test_a_class_adds_a_few_channels_of_memory_and_no_skeleton_stack():
    def channels_held(classes):
        labels = vessel(3).long() * (1 + torch.arange(40) % (classes - 1))
        logits = torch.randn(1, classes, *labels.shape[2:], requires_grad=True)
        with PeakMemory() as memory:
            HTCLoss().terms(logits, labels, mask_term=torch.zeros(()))["centerline"].backward()
        return memory.peak / (4 * labels.numel())

    assert 1 <= (channels_held(14) - channels_held(2)) / 12 <= 4
