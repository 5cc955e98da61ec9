"""Patches from another package. This module must not import torch at the top."""

from compatpatch import Edits, Patch


def probe() -> bool:
    from torch.nn import utils

    return not hasattr(utils, "get_total_norm")


def apply(edits: Edits) -> None:
    import torch

    def get_total_norm(tensors, norm_type=2.0):
        tensors = [tensors] if isinstance(tensors, torch.Tensor) else list(tensors)
        norms = [torch.linalg.vector_norm(tensor.detach(), norm_type) for tensor in tensors]
        return torch.linalg.vector_norm(torch.stack(norms), norm_type) if norms else torch.tensor(0.0)

    edits.set(torch.nn.utils, "get_total_norm", get_total_norm)


def check() -> None:
    import torch

    assert torch.nn.utils.get_total_norm([torch.tensor([3.0]), torch.tensor([4.0])]) == 5


PATCH = Patch(
    id="acme.total-norm",
    summary="`torch.nn.utils.get_total_norm` exists before torch 2.6.",
    symptom="AttributeError: module 'torch.nn.utils' has no attribute 'get_total_norm'",
    target="torch.nn.utils",
    gate={"torch": "<2.6"},
    probe=probe,
    apply=apply,
    check=check,
)
