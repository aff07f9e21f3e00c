//! The Hetzner provider of cloudseed.
