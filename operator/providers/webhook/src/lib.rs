//! The webhook provider of cloudseed.
