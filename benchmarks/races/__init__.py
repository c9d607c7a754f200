"""What `make bench` runs: Lookback beside what one would use instead, in turns."""
