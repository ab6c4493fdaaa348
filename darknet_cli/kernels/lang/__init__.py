"""The language of kernel bodies: SIMD lanes, pointers and tensors, and the three kinds of launch."""
