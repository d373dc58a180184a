"""Dense layers: single products, and the small kernels and host time around them."""
