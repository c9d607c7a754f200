"""Predicts each tick, learns from late labels within a budget, and writes the run folder."""
