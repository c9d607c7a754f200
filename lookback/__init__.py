"""Lookback keeps an image classifier learning when its labels arrive late."""
