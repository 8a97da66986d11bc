"""JIT compilation, SIMD intrinsics, array types, parallelism and progress logging."""
