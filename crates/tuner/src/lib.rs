//! Searches kernel choices for a problem.
