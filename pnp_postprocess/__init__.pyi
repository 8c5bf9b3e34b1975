from .changes import Change as Change
from .changes import apply_changes as apply_changes
from .core.errors import InputError as InputError
from .label_maps import find_label_changes as find_label_changes
from .reconnector.trained import Reconnector as Reconnector
from .refinement import find_changes as find_changes
from .refinement import refine as refine
from .unsupervised.segmentation import segment as segment
