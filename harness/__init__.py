"""Drives Lookback from outside, for both the tests and the benchmarks. It is not installed."""
