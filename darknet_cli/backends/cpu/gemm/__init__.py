"""GEMM, C = A × B: number formats, register tiles, the micro-kernel, quantization and prefetching."""
