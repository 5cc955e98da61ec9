"""Import this module to turn every patch on. It does not import torch."""

from . import _startup

_startup.request_all()
