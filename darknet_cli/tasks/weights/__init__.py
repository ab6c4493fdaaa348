"""The commands that inspect or edit weights files."""
