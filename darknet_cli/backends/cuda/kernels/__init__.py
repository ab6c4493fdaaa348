"""What runs on the GPU, as plain Python: the compiler turns it into machine code, and the simulator runs it."""
