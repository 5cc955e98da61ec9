"""DTensor's modules under their names since torch 2.5, and their names in `torch.distributed._tensor` on 2.4."""

PRIVATE = "torch.distributed._tensor"

_RULES = ("conv", "embedding", "experimental", "math", "matrix", "pointwise", "random", "tensor", "view")
_UNCHANGED = (
    *("_collective_utils", "_dispatch", "_op_schema", "_redistribute", "_sharding_prop", "_tp_conv", "_utils"),
    *("debug", "device_mesh", "experimental", "placement_types"),
)

NEW_TO_OLD = {
    **{name: name for name in _UNCHANGED},
    "_api": "api",
    "_dtensor_spec": "placement_types",
    "_random": "random",
    "_ops": "ops",
    "_ops.utils": "ops.utils",
    "_ops._common_rules": "ops.common_rules",
    "_ops._einsum_strategy": "ops.basic_strategy",
    **{f"_ops._{family}_ops": f"ops.{family}_ops" for family in _RULES},
    "debug._comm_mode": "debug.comm_mode",
    "debug._visualize_sharding": "debug.visualize_sharding",
    "experimental._attention": "experimental.attention",
    "experimental._func_map": "experimental.local_map",
    "experimental._tp_transform": "experimental.tp_transform",
}
