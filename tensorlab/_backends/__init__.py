"""Arrays and memory for each kind of device. Nothing here knows of tensors."""
