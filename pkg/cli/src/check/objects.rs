//! What the API server would refuse, and the objects that no controller would read.

use std::collections::HashSet;

use machinist_api::machineconfiguration::ControllerConfig;

use crate::finding::Report;
use crate::input::{Kind, Manifest, Manifests};

/// Adds warnings, since a cluster with other CRDs may accept more. It comes after the objects are
/// decoded, and passes over the fields that have an error already.
pub(crate) fn check_objects(manifests: &Manifests, report: &mut Report) {
    let reported: HashSet<_> = report.errors.iter().map(|it| (&it.object, &it.field)).collect();
    let found =
        Kind::ALL.into_iter().flat_map(|kind| manifests.all(kind)).flat_map(Manifest::violations);
    report.warnings.extend(found.filter(|it| !reported.contains(&(&it.object, &it.field))));

    let configs = manifests.all(Kind::ControllerConfig);
    let unread = configs.filter(|it| it.name() != ControllerConfig::NAME && it.is_in_file());
    let cause = format!("only the ControllerConfig named {} is read", ControllerConfig::NAME);
    report.warnings.extend(unread.map(|manifest| manifest.finding("metadata.name", &cause)));
}
