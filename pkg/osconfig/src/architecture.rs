//! Which architecture a pool's nodes have.

use std::collections::BTreeMap;

use machinist_api::keys::ARCHITECTURE_LABEL;
use machinist_api::machineconfiguration::MachineConfigPool;

/// The architecture that a pool's node selector demands.
pub fn selected_architecture(pool: &MachineConfigPool) -> Option<&str> {
    let selector = pool.spec.node_selector.as_ref()?;
    let by_label = selector.match_labels.as_ref().and_then(|labels| labels.get(ARCHITECTURE_LABEL));
    let by_expression = selector.match_expressions.iter().flatten().find_map(|expression| {
        match (expression.key.as_str(), expression.operator.as_str(), expression.values.as_deref())
        {
            (ARCHITECTURE_LABEL, "In", Some([only])) => Some(only),
            _ => None,
        }
    });
    by_label.or(by_expression).map(String::as_str)
}

/// The architecture of a pool's nodes, given how many there are of each.
///
/// The `last` architecture is kept while the pool is empty or still has such a node, so that
/// scaling a pool does not rebuild its image.
pub fn node_architecture(nodes: &BTreeMap<String, usize>, last: Option<String>) -> String {
    let commonest = nodes.iter().max_by_key(|(_, count)| **count).map(|(name, _)| name.clone());
    let own = match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        "powerpc64" => "ppc64le",
        other => other,
    };
    let last = last.filter(|last| nodes.is_empty() || nodes.contains_key(last));
    last.or(commonest).unwrap_or_else(|| own.to_owned())
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_pools_architecture_is_its_selectors_then_its_nodes() {
        let of = |selector| {
            let pool =
                from_value(json!({"metadata": {}, "spec": {"nodeSelector": selector}})).unwrap();
            selected_architecture(&pool).map(str::to_owned)
        };
        let among = |operator, values| json!({"matchExpressions": [{"key": ARCHITECTURE_LABEL, "operator": operator, "values": values}]});
        assert_eq!(of(json!({"matchLabels": {ARCHITECTURE_LABEL: "s390x"}})).unwrap(), "s390x");
        assert_eq!(of(among("In", vec!["arm64"])).unwrap(), "arm64");
        assert_eq!(of(among("In", vec!["arm64", "amd64"])), None);
        assert_eq!(of(among("NotIn", vec!["arm64"])), None);

        let mixed = BTreeMap::from([("arm64".to_owned(), 2), ("s390x".to_owned(), 1)]);
        assert_eq!(node_architecture(&mixed, None), "arm64");
        assert_eq!(node_architecture(&mixed, Some("amd64".into())), "arm64");
        assert_eq!(node_architecture(&mixed, Some("s390x".into())), "s390x");
        assert_eq!(node_architecture(&BTreeMap::new(), Some("s390x".into())), "s390x");
    }
}
