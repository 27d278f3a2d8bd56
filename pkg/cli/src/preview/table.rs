//! The preview, for people.

use machinist_quantity::Quantity;
use machinist_sizing::Role;

use super::estimate::{ContainerChange, CountedWorkload, Estimate};
use super::totals::{Requested, Totals};
use crate::terminal::{PLAIN, Page};

#[rustfmt::skip]
const WORKLOADS: [&str; 9] = [
    "NAMESPACE", "WORKLOAD", "PODS", "CONTAINER",
    "CPU REQUEST", "CPU LIMIT", "MEMORY REQUEST", "MEMORY LIMIT", "NOTES",
];
const TOTALS: [&str; 7] = [
    "NAMESPACE",
    "OPTED IN",
    "PODS",
    "CPU REQUESTS",
    "CPU FREED",
    "MEMORY REQUESTS",
    "MEMORY FREED",
];

pub(super) fn page(estimate: &Estimate) -> Page {
    let mut page = Page::default();
    page.table(WORKLOADS, estimate.workloads.iter().flat_map(workload_rows));
    page.line(PLAIN, "");
    let namespaces = estimate.namespaces.iter().map(|namespace| {
        let opted_in =
            namespace.opted_in.map_or("unknown", |is_so| if is_so { "yes" } else { "no" });
        totals_row(&namespace.name, opted_in, &namespace.totals)
    });
    page.table(TOTALS, namespaces.chain([totals_row("(total)", "", &estimate.total)]));
    page
}

/// A row for each container. Only the first names the workload.
fn workload_rows(CountedWorkload { workload, pods }: &CountedWorkload) -> Vec<[String; 9]> {
    let mut rows: Vec<_> = workload.containers.iter().map(container_row).collect();
    if rows.is_empty() {
        rows.push(Default::default());
    }
    let (name, class) = (&workload.name, &workload.qos_class);
    let [namespace, title, count, .., notes] = &mut rows[0];
    *namespace = name.namespace.clone();
    (*title, *count) = (format!("{}/{}", name.kind, name.name), pods.to_string());
    let class = (class.before != class.after)
        .then(|| format!("QoS {:?} -> {:?}", class.before, class.after));
    let all = class.iter().chain([&*notes]).chain(&workload.warnings);
    *notes = all.filter(|note| !note.is_empty()).cloned().collect::<Vec<_>>().join("; ");
    rows
}

fn container_row(container: &ContainerChange) -> [String; 9] {
    let ContainerChange { name, role, before, after, rising_requests } = container;
    let name = match role {
        Role::App | Role::Sidecar => name.clone(),
        Role::Init => format!("{name} (init)"),
        Role::Pod => "(pod)".into(),
    };
    let cell = |before: Option<Quantity>, after: Option<Quantity>| {
        let text = |amount: Option<Quantity>| amount.map_or("none".into(), |it| it.to_string());
        if before == after { text(before) } else { format!("{} -> {}", text(before), text(after)) }
    };
    let notes: Vec<_> =
        rising_requests.iter().map(|name| format!("{name} request rises")).collect();
    [
        String::new(),
        String::new(),
        String::new(),
        name,
        cell(before.cpu.request, after.cpu.request),
        cell(before.cpu.limit, after.cpu.limit),
        cell(before.memory.request, after.memory.request),
        cell(before.memory.limit, after.memory.limit),
        notes.join("; "),
    ]
}

fn totals_row(name: &str, opted_in: &str, totals: &Totals) -> [String; 7] {
    let cells = |requested: Requested, text: fn(i128) -> String| {
        let share = requested.freed_percent().map(|share| format!(" ({share:.1}% of nodes)"));
        [
            format!("{} -> {}", text(requested.before), text(requested.after)),
            text(requested.freed()) + &share.unwrap_or_default(),
        ]
    };
    let [cpu, cpu_freed] = cells(totals.requests.cpu, cores);
    let [memory, memory_freed] = cells(totals.requests.memory, bytes);
    [name.into(), opted_in.into(), totals.pods.to_string(), cpu, cpu_freed, memory, memory_freed]
}

fn cores(millis: i128) -> String {
    (millis as f64 / 1000.0).to_string()
}

fn bytes(millis: i128) -> String {
    let mebibytes = millis as f64 / 1000.0 / f64::from(1 << 20);
    if mebibytes.abs() < 1024.0 {
        format!("{mebibytes:.0}Mi")
    } else {
        format!("{:.1}Gi", mebibytes / 1024.0)
    }
}
