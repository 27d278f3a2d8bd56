//! A runtime for Kubernetes controllers.
