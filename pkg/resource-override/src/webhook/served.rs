//! Keeps the served certificate equal to the last sound one in its Secret.

use std::sync::Arc;

use machinist_runtime::{ControllerContext, Event, ServingCertificate, Subscription};
use parking_lot::Mutex;

use crate::certificate::{self, Material};
use crate::names::SERVING_SECRET;

/// The certificate that this process presents.
#[derive(Clone)]
pub(crate) struct Served {
    pub(super) certificate: ServingCertificate,
    material: Arc<Mutex<Option<Material>>>,
    _subscription: Arc<Subscription>,
}

impl Served {
    pub(super) fn follow(context: &ControllerContext) -> Self {
        let (certificate, material) =
            (ServingCertificate::new(context.metrics()), Arc::new(Mutex::new(None)));
        let (presented, last) = (certificate.clone(), Arc::clone(&material));
        let subscription = certificate::informer(context).subscribe(move |event| {
            let (Event::Existing(secret)
            | Event::Added(secret)
            | Event::Updated { new: secret, .. }) = event
            else {
                return;
            };
            let new = Material::of_secret(&secret.data);
            match new.load().and_then(|identity| {
                presented.set_pem(&new.certificate, &new.key).map(|()| identity)
            }) {
                Ok(identity) => {
                    tracing::info!(expiry = %identity.expiry, "loaded the webhook's certificate");
                    *last.lock() = Some(new);
                }
                Err(error) => {
                    tracing::warn!(
                        secret = SERVING_SECRET,
                        error = format!("{error:#}"),
                        "keeping the last certificate"
                    );
                }
            }
        });
        Self { certificate, material, _subscription: Arc::new(subscription) }
    }

    pub(crate) fn material(&self) -> Option<Material> {
        self.material.lock().clone()
    }
}
