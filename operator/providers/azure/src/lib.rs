//! The Azure provider of cloudseed.
