"""What each column of the scores report means. docs/evaluation.md has the exact conventions."""

from nnunet_curvi.report.page import Column

COLUMNS = {
    "prediction": Column("Prediction"),
    "class": Column("Class"),
    "cases": Column(
        "Cases", meaning="Those in which the reference or the prediction has the class."
    ),
    "dice": Column("Dice", "%", "higher", "Overlap with the reference. Thick vessels weigh most."),
    "cldice": Column(
        "clDice",
        "%",
        "higher",
        "How much of each mask's centerline lies in the other. Thin and thick vessels weigh alike.",
    ),
    "reach": Column(
        "Reach",
        "%",
        "higher",
        "The part of the reference's centerline that is predicted and not cut off by a break.",
    ),
    "length_detected": Column(
        "Length detected",
        "%",
        "higher",
        "The part of the reference's centerline in the one largest predicted component (ATM22).",
    ),
    "branches_detected": Column(
        "Branches detected",
        "%",
        "higher",
        "The reference's branches of which at least 80% lies in that component (ATM22).",
    ),
    "detection_f1": Column(
        "Class found",
        "F1, %",
        "higher",
        "Whether the class is found, with an IoU of 25% or more, and never invented (TopCoW).",
    ),
    "breaks": Column(
        "Breaks",
        "count",
        "lower",
        "Places where the prediction is interrupted and the reference is not.",
    ),
    "b0_error": Column(
        "Component error",
        "count",
        "lower",
        "By how many the number of connected components differs from the reference's, either way.",
    ),
    "b1_error": Column(
        "Loop error",
        "count",
        "lower",
        "By how many the number of loops differs from the reference's, either way.",
    ),
    "hd95": Column(
        "HD95", "", "lower", "95% of each mask's surface is within this distance of the other's."
    ),
    "new_right": Column(
        "Added right",
        "%",
        "higher",
        "The part of the centerline that refinement added which is within 2 voxels of the "
        "reference. Empty where nothing was added.",
    ),
    "lost": Column(
        "Lost",
        "%",
        "lower",
        "The part of the reference's centerline that was covered and that refinement removed.",
    ),
}
