//! A stateful simulator of the Hetzner Cloud and Robot APIs.
