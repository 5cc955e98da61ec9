"""Process groups and their collectives."""

C10D = "torch.distributed.distributed_c10d"
GLOO_REDUCTIONS = "collectives.gloo-reductions"
