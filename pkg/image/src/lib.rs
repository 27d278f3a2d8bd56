//! Bootable OS images: filesystem index, config layer and registry.
