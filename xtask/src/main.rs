//! Development tasks: table generation, conformance, sweeps and benchmarks.

fn main() {}
