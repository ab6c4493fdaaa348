"""The CPU back end: a native thread pool (runtime/), its compiler (codegen/), GEMM (gemm/) and convolution (conv/)."""
