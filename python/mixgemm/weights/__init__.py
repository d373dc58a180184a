"""Quantized weights: their formats, and how each device stores them."""
