"""The public operations. Each checks its arguments and hands them to the CPU or the GPU backend."""
