"""Python runs this as it starts under `halfcheck run`, which puts this folder first on its path."""

import importlib.machinery
import importlib.util
import os
import sys

import halfcheck_emulated

halfcheck_emulated.adapt_on_import()

# This file hides any other of its name, which must still run.
_here = os.path.dirname(os.path.realpath(__file__))
_hidden = importlib.machinery.PathFinder.find_spec(
    "sitecustomize", [folder for folder in sys.path if os.path.realpath(folder) != _here]
)
if _hidden is not None and _hidden.loader is not None:
    sys.modules[__name__] = importlib.util.module_from_spec(_hidden)
    _hidden.loader.exec_module(sys.modules[__name__])
