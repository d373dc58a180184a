"""GGUF files as transformers' models, with the weights left quantized."""
