//! How much disk a Job asks for.

use std::collections::BTreeMap;

use machinist_quantity::{Format, Quantity};

use crate::objects::Node;
use crate::options::JobOptions;

pub(super) const RESOURCE: &str = "ephemeral-storage";
/// A pull holds the layers both compressed and unpacked, and an OS unpacks to about three times its
/// compressed size or less.
const PEAK_OVER_COMPRESSED: i128 = 4;
const MEBIBYTE: i128 = 1 << 20;

/// The user's requests, plus the disk that a base of this size needs, unless the user has set that.
pub(super) fn requests(
    options: &JobOptions,
    base_bytes: u64,
    nodes: &[Node],
) -> BTreeMap<String, String> {
    let storage = |resources: &BTreeMap<String, String>| resources.get(RESOURCE)?.parse().ok();
    let mebibytes = i128::from(base_bytes) * PEAK_OVER_COMPRESSED / MEBIBYTE + 1;
    let needed = Quantity::from_units(mebibytes * MEBIBYTE, Format::Binary);
    let mut requests = options.requests.clone();
    // Some kubelets report no disk at all, and a pod that asked for any would never start there.
    let fits = nodes.iter().any(|node| storage(&node.status.allocatable) >= Some(needed));
    // Kubernetes makes a limit the request too.
    if fits && !options.limits.contains_key(RESOURCE) {
        requests.entry(RESOURCE.to_owned()).or_insert_with(|| needed.to_string());
    }
    requests
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;
    use crate::fixtures;

    #[test]
    fn disk_is_requested_unless_the_user_has_chosen_or_no_node_has_it() {
        let (none, disk) = (json!({}), |size| json!({RESOURCE: size}));
        for (requested, limits, allocatable, expected) in [
            (&none, &none, vec![disk("1Gi"), disk("50000000000")], Some("4001Mi")),
            (&none, &none, vec![disk("1Gi")], None),
            (&none, &none, vec![json!({"cpu": "2"})], None),
            (&none, &none, vec![], None),
            (&disk("0"), &none, vec![disk("50Gi")], Some("0")),
            (&none, &disk("3Gi"), vec![disk("50Gi")], None),
        ] {
            let options = JobOptions {
                requests: from_value(requested.clone()).unwrap(),
                limits: from_value(limits.clone()).unwrap(),
                ..fixtures::options().job
            };
            let node = |it| from_value(json!({"status": {"allocatable": it}})).unwrap();
            let nodes: Vec<Node> = allocatable.iter().map(node).collect();
            let requests = requests(&options, 1000 << 20, &nodes);
            assert_eq!(requests.get(RESOURCE).map(String::as_str), expected, "{allocatable:?}");
        }
    }
}
