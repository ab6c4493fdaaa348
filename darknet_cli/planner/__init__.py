"""Compiler passes from a graph to a plan: autodiff, dead-code elimination, fusion and memory planning."""
