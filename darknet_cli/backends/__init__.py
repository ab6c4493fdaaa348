"""The devices that run a plan."""
