"""Code that works on any kind of device: `torch.get_device_module` and `torch.accelerator`."""
