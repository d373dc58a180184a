"""Whole models in PyTorch: generation, fine-tuning, quality, and their checkpoints."""
