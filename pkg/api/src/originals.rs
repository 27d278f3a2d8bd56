//! The Leases by which machinist knows that one of OpenShift's programs is doing a controller's job.

/// A program that one of machinist's controllers replaces.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Original {
    /// The name of its Lease.
    pub lease: &'static str,
    /// The namespace of that Lease on OpenShift.
    pub namespace: &'static str,
}

/// Renders pools.
pub const MACHINE_CONFIG_CONTROLLER: Original =
    Original { lease: "machine-config-controller", namespace: "openshift-machine-config-operator" };

/// Builds images.
pub const MACHINE_OS_BUILDER: Original =
    Original { lease: "machine-os-builder", namespace: "openshift-machine-config-operator" };

/// Writes the observed configuration of the OpenShiftControllerManager.
pub const CONTROLLER_MANAGER_OPERATOR: Original = Original {
    lease: "openshift-controller-manager-operator-lock",
    namespace: "openshift-controller-manager-operator",
};

/// A Lease counts as held for this many lease durations after its last renewal. After a crash, the
/// program's next pod waits for one duration itself, and machinist must not start in that gap.
pub const HELD_FOR_DURATIONS: u32 = 3;

impl Original {
    /// The namespaces to look for the Lease in: its namespace on OpenShift, the program's default,
    /// and machinist's `own`. Looking anywhere else would let that namespace's users stop a
    /// controller.
    pub fn namespaces(self, own: &str) -> [&str; 3] {
        [self.namespace, "kube-system", own]
    }
}
