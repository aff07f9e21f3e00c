//! The API types of cloudseed.
