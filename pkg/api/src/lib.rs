//! The custom resources, from which the CRDs are generated.
