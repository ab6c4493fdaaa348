"""Running compiled kernels: memory, steps, the object loader, the thread pool and its scheduler."""
