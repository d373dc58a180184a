"""Text generation with a static cache, whose decode step is one CUDA graph."""
