"""Everything that reads a run folder."""
