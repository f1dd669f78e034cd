//! GEMM, attention and norms as kernel graphs, each with a CPU reference.
