"""`scaled_dot_product_attention` and `torch.nn.attention`."""

ATTENTION = "torch.nn.attention"
