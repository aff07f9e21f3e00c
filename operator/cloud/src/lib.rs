//! Talking to any cloud: HTTP, budgets and caches.
