//! Bank conflicts, queue timing and layout search for the LDS of AMD GPUs.
