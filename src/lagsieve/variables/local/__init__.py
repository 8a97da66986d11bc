"""Local variable selection: the active variables near an operating point."""
