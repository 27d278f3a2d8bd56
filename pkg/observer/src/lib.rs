//! Derives a component's configuration from cluster objects.
