"""DeviceMesh: reshaping, the way from a mesh to its root, and the choice of backend for a dimension."""

DEVICE_MESH = "torch.distributed.device_mesh"
LOOKUPS = "mesh.lookups"
RESHAPE = "mesh.reshape"
