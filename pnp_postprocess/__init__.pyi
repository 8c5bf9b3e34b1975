from .core.errors import InputError as InputError
from .reconnector.trained import Reconnector as Reconnector
from .refinement import find_changes as find_changes
from .refinement import refine as refine
from .unsupervised.segmentation import segment as segment
