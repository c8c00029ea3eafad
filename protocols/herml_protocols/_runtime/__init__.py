"""Threads, memory, the cache, files, messages and the cluster."""
