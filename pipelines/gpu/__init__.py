"""Generated kernels for CUDA and Vulkan."""
