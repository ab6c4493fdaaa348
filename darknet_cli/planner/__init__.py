"""Pure passes from a graph to a plan: differentiate, prune, fuse, place in memory."""
