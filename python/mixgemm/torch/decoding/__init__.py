"""Text generation that replays transformers' own forward pass from a CUDA graph.

`tracing` records one decode step as aten ops, `hoisting` and `fusions` rewrite the record, `step`
captures it, and `loop` picks the tokens.
"""
