from .jobs cimport Kernels

cdef const Kernels* kernels
