"""A tensor and autograd library with PyTorch's API, and a lab that shows what it does."""
