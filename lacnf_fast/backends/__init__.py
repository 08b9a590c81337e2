"""Ways to run a flow: the PyTorch reference, the C++ engines, Triton and CUDA."""
