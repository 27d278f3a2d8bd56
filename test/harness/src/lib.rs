//! Real control planes, registries and machinist processes for tests.
