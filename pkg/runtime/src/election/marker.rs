//! Tells the first election from one whose Lease has just been deleted.

use k8s_openapi::api::coordination::v1::Lease;
use kube::api::PostParams;
use kube::core::ObjectMeta;
use kube::{Api, Client};
use tokio::sync::OnceCell;

use crate::Key;

/// A second Lease, which is empty. It exists once any replica has led.
pub(super) struct Marker {
    leases: Api<Lease>,
    name: String,
    is_first: OnceCell<bool>,
}

impl Marker {
    pub(super) fn new(client: Client, lease: &Key) -> Self {
        Self {
            leases: Api::namespaced(client, &lease.namespace),
            name: format!("{}-elected", lease.name),
            is_first: OnceCell::new(),
        }
    }

    /// Creates the marker, and says whether this process was the first to do so. After an error
    /// that is unknown, so the answer is no.
    pub(super) async fn place(&self) -> bool {
        let create = || async {
            let metadata = ObjectMeta { name: Some(self.name.clone()), ..Default::default() };
            let (marker, params) = (Lease { metadata, spec: None }, PostParams::default());
            self.leases.create(&params, &marker).await.is_ok()
        };
        *self.is_first.get_or_init(create).await
    }
}
