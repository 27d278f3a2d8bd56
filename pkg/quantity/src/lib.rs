//! Kubernetes resource quantities, exact and in canonical form.
