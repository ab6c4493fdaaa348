"""The compiler, the intrinsics that CPU kernels may call, and the emitters of their LLVM IR."""
