"""Published libraries training for a few steps, each beside the result that it reaches on its own torch."""

from __future__ import annotations

from typing import NamedTuple


class Job(NamedTuple):
    name: str
    pins: str
    """The library and its version, which names a file in ``pins/``."""
    program: str
    """``module:function`` in ``programs/``. The function takes the rank and a scratch folder, and returns a number."""
    what: str
    home: str
    """The stack on which the job runs unpatched, and gave `expected`."""
    breaks_on: str
    expected: float
    ranks: int = 2

    def is_right(self, result: float) -> bool:
        return abs(result - self.expected) <= max(4e-4 * abs(self.expected), 1e-4)


_TP = "Llama, tensor parallel"
_TITAN = "Llama, tensor, sequence and loss parallel"

# fmt: off
JOBS = [
    Job("torchtitan-0.1.0", "torchtitan-0.1.0", "torchtitan_0_1_0:train", _TITAN,
        "torch-2.7.1", "torch-2.5.1", 5.294127),
    Job("torchtitan-0.2.0", "torchtitan-0.2.0", "torchtitan_0_2:train_0_2_0", _TITAN,
        "torch-2.9.1", "torch-2.7.1", 5.294117),
    Job("torchtitan-0.2.1", "torchtitan-0.2.1", "torchtitan_0_2:train_0_2_1", _TITAN,
        "torch-2.10.0", "torch-2.9.1", 5.293156),
    Job("torchtitan-0.2.2", "torchtitan-0.2.2", "torchtitan_0_2:train_0_2_2", _TITAN,
        "torch-2.10.0", "torch-2.8.0", 5.293156),
    Job("torchtitan-0.2.2-fsdp", "torchtitan-0.2.2", "torchtitan_0_2:train_0_2_2_in_2d",
        "Llama, FSDP2 and tensor parallel", "torch-2.10.0", "torch-2.7.1", 3.835933, ranks=4),
    Job("torchtune-0.6.1", "torchtune-0.6.1", "torchtune_0_6:train", "QLoRA Llama, FSDP2",
        "torch-2.16.0", "torch-2.7.1", 4.353445),
    Job("transformers-4.52.4", "transformers-4.52.4", "transformers_llama:train_with_a_plan", _TP,
        "torch-2.7.1", "torch-2.4.1", 3.626350),
    Job("transformers-4.57.6", "transformers-4.57.6", "transformers_llama:train_with_a_plan", _TP,
        "torch-2.9.1", "torch-2.4.1", 3.626350),
    Job("transformers-5.27.1", "transformers-5.27.1", "transformers_llama:train_with_a_config", _TP,
        "torch-2.16.0", "torch-2.6.0", 3.626350),
    Job("transformers-5.27.1-fsdp", "transformers-5.27.1", "transformers_llama:train_sharded",
        "Llama, FSDP2, saved and loaded", "torch-2.16.0", "torch-2.7.1", 3.737391),
    Job("physicsnemo-1.1.1", "physicsnemo-1.1.1", "physicsnemo_1_1:train", "MLP over a ShardTensor",
        "torch-2.7.1", "torch-2.16.0", 0.048438),
    Job("nemo-automodel-0.7.0", "nemo-automodel-0.7.0", "nemo_automodel_0_7:train", "Llama, FSDP2 and tensor parallel",
        "torch-2.12.1", "torch-2.16.0", 3.885396, ranks=4),
    Job("accelerate-1.15.0", "accelerate-1.15.0", "accelerate_1_15:train", "MLP, hybrid FSDP2 on a flattened mesh",
        "torch-2.16.0", "torch-2.5.1", 1.258679, ranks=4),
    Job("lightning-2.6.6", "lightning-2.6.6", "lightning_2_6:train", "MLP, FSDP2, saved and loaded",
        "torch-2.16.0", "torch-2.6.0", 1.092241),
    Job("torchao-0.18.0", "torchao-0.18.0", "torchao_0_18:train", "MLP in emulated float8, tensor parallel",
        "torch-2.16.0", "torch-2.7.1", 0.660354),
    Job("diffusers-0.42.1", "diffusers-0.42.1", "diffusers_0_42:train", "Flux, tensor parallel",
        "torch-2.16.0", "torch-2.5.1", 0.956092),
    Job("ignite-0.5.5", "ignite-0.5.5", "ignite_0_5:train", "a line, on torch_xla",
        "xla-2.6.1", "xla-2.9.0", 0.0, ranks=1),
]
# fmt: on
