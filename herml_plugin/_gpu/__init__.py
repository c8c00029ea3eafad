"""The logarithms and kernel assembly in PyTorch: arrays in, arrays out. Import on first use."""
