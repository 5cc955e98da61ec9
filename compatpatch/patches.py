"""Stands in for ``compatpatch.patches`` in a checkout, where that package is the folder beside this one.

A wheel holds the folder itself under this name, and not this file.
"""

import os

__path__ = [os.path.join(os.path.dirname(os.path.dirname(os.path.abspath(__file__))), "patches")]
