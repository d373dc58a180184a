"""The libraries that mixgemm is compared with, and the floor that none of them can pass."""
