"""What the measurements share: layers, random weights, checking, timing and surviving a crash."""
