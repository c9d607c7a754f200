"""The join of images and labels: its rule, and the Faust worker that applies it."""
