"""Each kind of label and configuration, through nnU-Net's trainer and predictor classes in 3D."""

import json
import multiprocessing
import os
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from nnunet_curvi.trainers.base import MUON_RATE
from nnunet_curvi.trainers.networks import default_branch_stages
from nnunet_tools import (
    BRIEF,
    command,
    edit_plans,
    load_predictor,
    make_trainer,
    open_branches,
    plans_file,
    preprocess,
)
from shapes import tube

from nnunet_curvi import SSLConv2d, SSLConv3d
from nnunet_curvi.io.formats.nifti import write_nifti
from pnp_postprocess import InputError

SHAPE = (8, 32, 32)
CLASSES, REGIONS, SPARSE = 1, 2, 3
LABELS = {
    CLASSES: {"labels": {"background": 0, **{f"artery{i}": i for i in range(1, 14)}}},
    REGIONS: {
        "labels": {"background": 0, "artery": [1, 3], "vein": [2, 3], "ignore": 4},
        "regions_class_order": [1, 2],
    },
    SPARSE: {"labels": {"background": 0, "vessel": 1, "ignore": 2}},
}


def label_map(dataset, case):
    vessel = tube(SHAPE, (4, 10 + case), 0, 32) * np.uint8(1)
    if dataset == CLASSES:
        return vessel * (1 + np.arange(32, dtype=np.uint8) * 13 // 32)
    if dataset == REGIONS:
        labels = vessel + 2 * vessel.swapaxes(1, 2)
        labels[:, 26:] = 4
        return labels
    labels = np.full(SHAPE, 2, np.uint8)  # most of it unlabelled, under 0.1% foreground or none
    labels[3:6, 6:16] = 0
    labels[4, 10, 10:17] = case % 2
    return labels


@pytest.fixture(scope="module", autouse=True)
def datasets(workspace):
    rng, affine = np.random.default_rng(0), np.diag([1.0, 1, 2.5, 1])
    for dataset, description in LABELS.items():
        folder = workspace.folder / f"raw/Dataset{dataset:03}_Tiny"
        for case in range(5):
            labels = label_map(dataset, case)
            write_nifti(labels, folder / f"labelsTr/c{case}.nii.gz", affine)
            for channel in range(2):
                write_nifti(
                    np.float32(labels + rng.normal(size=SHAPE)),
                    folder / f"imagesTr/c{case}_000{channel}.nii.gz",
                    affine,
                )
        common = {
            "channel_names": {"0": "CT", "1": "MR"},
            "numTraining": 5,
            "file_ending": ".nii.gz",
        }
        (folder / "dataset.json").write_text(json.dumps(description | common))
        preprocess(dataset, "3d_fullres", *["2d"] * (dataset == REGIONS))


def train_and_predict(trainer):
    trainer.run_training()
    assert np.isfinite(
        trainer.logger.get_value("train_losses", 0) + trainer.logger.get_value("val_losses", 0)
    )
    predictor = load_predictor(trainer.output_folder_base)
    logits = predictor.predict_logits_from_preprocessed_data(
        torch.randn(trainer.num_input_channels, *SHAPE)
    )
    assert logits.shape == (trainer.label_manager.num_segmentation_heads, *SHAPE)
    return predictor


def ssl_layers(network):
    return [layer for layer in network.modules() if isinstance(layer, SSLConv2d | SSLConv3d)]


@pytest.mark.parametrize("deep_supervision", [True, False])
@pytest.mark.parametrize(
    "dataset", [CLASSES, REGIONS, SPARSE], ids=["13 classes", "regions", "sparse"]
)
def test_every_kind_of_label_trains_and_predicts(dataset, deep_supervision):
    trainer = make_trainer(dataset, "3d_fullres", enable_deep_supervision=deep_supervision)
    train_and_predict(trainer)
    assert set(trainer.loss.latest) == {"mask", "centerline", "pieces"}  # no head in validation
    assert [layer.narrow for layer in ssl_layers(trainer.network)] in ([True], [True] * 3)
    assert next(trainer.dataloader_val.generator)["target"][-1].dtype == torch.bool  # the skeleton


def test_the_replacing_form_takes_every_convolution():
    trainer = make_trainer(SPARSE, "3d_fullres", ssl_placement="replace")
    network = train_and_predict(trainer).network
    assert {layer.kernel_size for layer in ssl_layers(network)} == {(1, 3, 3), (3, 3, 3)}
    assert not any(
        3 in layer.kernel_size for layer in network.modules() if isinstance(layer, torch.nn.Conv3d)
    )


@pytest.mark.parametrize(
    ("strides", "stages"),
    [
        ([[1, 1, 1]] + [[2, 2, 2]] * 5, [2, 3, 4]),
        ([[1, 1, 1]] + [[1, 2, 2]] * 2 + [[2, 2, 2]] * 2, [3, 4]),
        ([[1, 1]] + [[2, 2]] * 7, [3, 4, 5]),
        ([[1, 1]] + [[2, 2]] * 3, [2, 3]),
        ([[1, 1], [2, 2]], [1]),
    ],
)
def test_branches_go_where_few_voxels_are_left(strides, stages):
    assert default_branch_stages(strides, len(strides[0])) == stages


@pytest.mark.parametrize(
    ("name", "ssl", "htc"),
    [("SSLHTCTrainer", True, True), ("SSLTrainer", True, False), ("HTCTrainer", False, True)],
)
def test_each_trainer_has_its_parts_on_slices(name, ssl, htc):
    trainer = make_trainer(REGIONS, "2d", name, mirroring=False)
    predictor = train_and_predict(trainer)
    assert bool(ssl_layers(predictor.network)) == ssl
    assert ("connectivity_loss" in Path(trainer.log_file).read_text()) == htc
    assert predictor.allowed_mirroring_axes is None
    assert "Mirror" not in str(trainer.dataloader_train.generator.transforms)
    assert pickle.loads(pickle.dumps(type(trainer))) is type(trainer)


def test_residual_encoder_preset_with_ssl_in_chosen_stages():
    command("nnUNetv2_plan_experiment", "-d", CLASSES, "-pl", "nnUNetPlannerResEncM")
    branched = make_trainer(
        CLASSES, "3d_fullres", source="nnUNetResEncUNetMPlans", ssl_branch_stages=[0, 1]
    )
    layers = ssl_layers(train_and_predict(branched).network)
    assert len(layers) == 4
    assert all(layer.step_weight.any() for layer in layers)

    trainer = make_trainer(
        CLASSES,
        "3d_fullres",
        source="nnUNetResEncUNetMPlans",
        ssl_stages=[0],
        ssl_directions="xy",
        ssl_learn_offsets=False,
    )
    network = train_and_predict(trainer).network
    assert ssl_layers(network.encoder.stem)
    assert ssl_layers(network.decoder.stages[-1])
    assert not ssl_layers(network.encoder.stages[1:])
    assert not any(layer.step_weight.any() for layer in ssl_layers(network))


def test_low_resolution_feeds_the_cascade(curvi):
    fine = json.loads(plans_file(CLASSES).read_text())["configurations"]["3d_fullres"] | {
        "curvi": BRIEF
    }
    coarse = fine | {
        "spacing": [2.5, 2, 2],
        "data_identifier": "coarse",
        "next_stage": "3d_cascade_fullres",
    }
    cascade = {"inherits_from": "3d_fullres", "previous_stage": "3d_lowres"}
    edit_plans(
        CLASSES, "cascade", {"3d_fullres": fine, "3d_lowres": coarse, "3d_cascade_fullres": cascade}
    )
    command(
        "nnUNetv2_preprocess", "-d", CLASSES, "-plans_name", "cascade", "-c", "3d_lowres", "-np", 1
    )
    for configuration, fold in (("3d_lowres", "all"), ("3d_cascade_fullres", 0)):
        command(
            "nnUNetv2_train",
            CLASSES,
            configuration,
            fold,
            "-tr",
            "SSLHTCTrainer",
            "-p",
            "cascade",
            "-device",
            "cpu",
        )
    model = Path("results/Dataset001_Tiny/SSLHTCTrainer__cascade__3d_cascade_fullres")
    assert next(load_predictor(model).network.parameters()).shape[1] == 2 + 13
    predict = (
        "predict",
        "-i",
        "raw/Dataset001_Tiny/imagesTr",
        "-d",
        CLASSES,
        "-p",
        "cascade",
        "--disable_tta",
        "-num_parts",
        5,
    )
    curvi(*predict, "-o", "coarse", "-c", "3d_lowres")
    curvi(
        *predict,
        "-o",
        "fine",
        "-c",
        "3d_cascade_fullres",
        "-prev_stage_predictions",
        "coarse/unrefined",
    )
    assert [file.name for file in Path("fine").glob("*.nii.gz")] == ["c0.nii.gz"]


def test_a_users_subclass_may_bring_its_own_transforms(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(
        "from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer\n"
        "from nnunet_curvi.trainers import SSLHTCTrainer\n"
        "class MyTrainer(SSLHTCTrainer):\n"
        "    get_training_transforms = staticmethod(nnUNetTrainer.get_training_transforms)\n"
    )
    monkeypatch.setenv("nnUNet_extTrainer", str(tmp_path), prepend=os.pathsep)
    trainer = make_trainer(REGIONS, "3d_fullres", "MyTrainer")
    train_and_predict(trainer)
    assert trainer.logger.get_value("centerline_loss", 0) > 0


def test_spawned_workers_deliver_the_skeleton():
    before = multiprocessing.get_start_method(allow_none=True)
    multiprocessing.set_start_method("spawn", force=True)
    try:
        trainer = make_trainer(CLASSES, "3d_fullres")
        trainer.on_train_start()
        labels, *_, skeleton = next(trainer.dataloader_train)["target"]
        trainer.on_train_end()
    finally:
        multiprocessing.set_start_method(before, force=True)
    assert 0 < skeleton.sum() < (labels > 0).sum()
    assert (labels[skeleton] > 0).all()


def test_a_seed_gives_every_trainer_the_same_patches_and_repeats_a_training(monkeypatch):
    monkeypatch.setenv("nnUNet_n_proc_DA", "0")

    def train(name, seed):
        trainer = make_trainer(SPARSE, "3d_fullres", name, seed=seed)
        trainer.on_train_start()
        trainer.on_epoch_start()
        batch = next(trainer.dataloader_train)
        trainer.train_step(batch)
        return batch["data"], next(trainer.network.parameters())

    first, again, reseeded = (train("HTCTrainer", seed) for seed in (0, 0, 1))
    torch.testing.assert_close(first, again)
    assert torch.equal(first[0], train("SSLTrainer", 0)[0])
    assert not any(map(torch.equal, first, reseeded))


@pytest.mark.parametrize(("begun", "rate"), [("sgd", 0.01), ("muon", MUON_RATE)])
def test_a_training_goes_on_as_it_began(begun, rate):
    first = make_trainer(SPARSE, "3d_fullres", optimizer=begun, pieces_weight=0.4, mask_weight=3)
    first.run_training()
    other = {"sgd": "muon", "muon": "sgd"}[begun]
    resumed = make_trainer(SPARSE, "3d_fullres", optimizer=other, mask_weight=2, num_epochs=2)
    resumed.load_checkpoint(f"{first.output_folder}/checkpoint_final.pth")
    torch.testing.assert_close(*(t.optimizer.state_dict()["state"] for t in (first, resumed)))
    resumed.run_training()
    assert resumed.logger.get_value("lrs", 1) == pytest.approx(rate * 0.5**0.9)
    assert (resumed.loss.htc.pieces_weight, resumed.loss.htc.mask_weight) == (0.4, 2)


def built(dataset, **options):
    trainer = make_trainer(dataset, "3d_fullres", **options)
    trainer.initialize()
    open_branches(trainer.network)
    x = torch.randn(2, 2, *SHAPE)
    target = torch.from_numpy(np.stack([label_map(dataset, case) for case in (0, 1)]))[
        :, None
    ].short()
    return trainer, x, target


@pytest.mark.parametrize("options", [{"ssl_backend": "plain"}, {"ssl_stages": [1]}])
def test_network_compiles_as_one_graph_with_the_same_gradients(options):
    trainer, x, target = built(CLASSES, enable_deep_supervision=False, **options)
    network, learned = trainer.network, [p for p in trainer.network.parameters() if p.requires_grad]
    compiled = torch.compile(network, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(
        *(torch.autograd.grad(trainer.loss(n(x), target), learned) for n in (compiled, network))
    )


def test_mixed_precision_on_the_path_that_a_gpu_takes():
    trainer, x, target = built(SPARSE, enable_deep_supervision=False, ssl_backend="plain")
    with torch.autocast("cpu", torch.float16):
        loss = trainer.loss(trainer.network(x), target)
    loss.backward()
    torch.testing.assert_close(loss, trainer.loss(trainer.network(x), target), atol=0.02, rtol=0)
    assert all(p.grad.isfinite().all() for p in trainer.network.parameters() if p.requires_grad)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_epoch": 3}, 'Did you mean "num_epochs"'),
        ({"ssl_length": 8}, "ssl_length.*odd"),
        ({"ssl_stages": [9]}, "stages 0 to"),
        ({"ssl_branch_stages": [9]}, "ssl_branch_stages.*stages 0 to"),
        ({"ssl_placement": "branch", "ssl_stages": [1]}, 'take "ssl_branch_stages"'),
    ],
)
def test_a_wrong_option_is_named(options, message):
    with pytest.raises(InputError, match=message):
        built(CLASSES, **options)


def test_a_reconnector_refuses_to_train_on_images():
    with pytest.raises(InputError, match="curvi synth"):
        make_trainer(CLASSES, "3d_fullres", "ReconnectorTrainer").initialize()


def one_of_two_processes(rank, folder, deep_supervision):
    from nnunetv2.run.run_training import get_trainer_from_args

    # nnU-Net's constructor insists on CUDA once a process group exists, so that comes later.
    trainer = get_trainer_from_args(
        str(CLASSES), "3d_fullres", 0, "SSLHTCTrainer", "pooled", device=torch.device("cpu")
    )
    trainer.enable_deep_supervision = deep_supervision
    torch.manual_seed(0)
    trainer.initialize()
    x = torch.randn(2, 2, *SHAPE)
    labels = torch.from_numpy(np.stack([label_map(CLASSES, 0), label_map(CLASSES, 3) // 2]))[
        :, None
    ]

    def gradients(network, loss, cases):
        network.zero_grad()
        outputs = network(x[cases])
        shrunk = (
            [torch.nn.functional.interpolate(labels[cases], o.shape[2:]) for o in outputs]
            if deep_supervision
            else labels[cases]
        )
        loss(outputs, shrunk).backward()
        return torch.cat(
            [
                torch.zeros(p.numel()) if p.grad is None else p.grad.flatten()
                for p in network.parameters()
            ]
        )

    alone = gradients(trainer.network, trainer.loss, slice(None))
    torch.distributed.init_process_group(
        "gloo", f"file://{folder}/{deep_supervision}", rank=rank, world_size=2
    )
    trainer.is_ddp = True
    network, loss = (
        torch.nn.parallel.DistributedDataParallel(trainer.network),
        trainer._build_loss(),
    )
    for _ in range(2):  # an unused parameter fails the second step
        together = gradients(network, loss, slice(rank, rank + 1))
    torch.distributed.destroy_process_group()
    assert (together - alone).norm() < 5e-3 * alone.norm()


def both_supervisions(rank, folder):
    for deep_supervision in (True, False):
        one_of_two_processes(rank, folder, deep_supervision)


def test_two_processes_get_the_gradient_of_the_whole_batch(tmp_path):
    edit_plans(CLASSES, "pooled", {"3d_fullres": {"batch_dice": True}})
    torch.multiprocessing.spawn(both_supervisions, (tmp_path,), nprocs=2)
