//! The ClusterResourceOverride operator and its admission webhook.
