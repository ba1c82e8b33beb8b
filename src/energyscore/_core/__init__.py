"""The compiled kernels and the quadrature rules that they run on."""
