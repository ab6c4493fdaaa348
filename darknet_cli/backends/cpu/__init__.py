"""The CPU back end: a native thread pool, SIMD convolutions, and drivers for the portable kernels."""
