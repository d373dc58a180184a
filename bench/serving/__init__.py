"""Times whole vLLM engines with and without the plug-in, and compares what they compute."""
