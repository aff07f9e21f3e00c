//! The model, provider traits and planners of cloudseed, free of I/O.
