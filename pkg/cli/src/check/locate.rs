//! Finds the MachineConfig and the field that a part of a render comes from.

use std::collections::HashMap;

use kube::ResourceExt;
use machinist_api::machineconfiguration::{MachineConfig, MachineConfigPool};
use machinist_ignition::{Config, Parsed};
use machinist_image::Subject;
use serde_json::{Value, json};

use crate::input::{Kind, Manifest};
use crate::pools::Pools;

pub(super) struct Locator<'a> {
    pools: &'a Pools,
    /// In merge order.
    inputs: Vec<(&'a MachineConfig, Option<Parsed>)>,
    /// For each path and unit, whether any input gives it contents, and the position of the last
    /// input that does or else of the last that declares it.
    entries: HashMap<String, (bool, usize)>,
}

impl<'a> Locator<'a> {
    pub(super) fn new(pools: &'a Pools, pool: &MachineConfigPool) -> Self {
        let parse = |input: &MachineConfig| {
            machinist_ignition::parse(input.spec.config.as_ref()?.get()).ok()
        };
        let inputs: Vec<_> = pools.inputs(pool).into_iter().map(|it| (it, parse(it))).collect();
        let mut entries = HashMap::new();
        for (position, (_, parsed)) in inputs.iter().enumerate() {
            let Some(Parsed { config: Config { storage, systemd, .. }, .. }) = parsed else {
                continue;
            };
            let files = storage.files.iter().map(|file| {
                (&file.path, file.contents.source.is_some() || !file.append.is_empty())
            });
            let units = systemd.units.iter().map(|unit| (&unit.name, unit.contents.is_some()));
            let others = (storage.directories.iter().map(|directory| (&directory.path, true)))
                .chain(storage.links.iter().map(|link| (&link.path, true)));
            for (name, has_contents) in files.chain(units).chain(others) {
                let best = entries.entry(name.clone()).or_default();
                *best = (has_contents, position).max(*best);
            }
        }
        Self { pools, inputs, entries }
    }

    /// The last input that sets `subject`, and the field there.
    pub(super) fn find(&self, subject: &Subject) -> Option<(&'a Manifest, String)> {
        let (input, field) = match (subject, subject.kernel_argument()) {
            (_, Some(position)) => self.kernel_argument(position),
            (Subject::Path(name) | Subject::Unit(name), _) => self.entry(name),
            (Subject::Account { list, name, field }, _) => self.account(list, name, field),
            (Subject::Field(field), _) => self.field(field),
        }?;
        let manifest = self.pools.manifests.get(Kind::MachineConfig, &input.name_any())?;
        Some((manifest, format!("spec.{field}")))
    }

    fn kernel_argument(&self, position: usize) -> Option<(&'a MachineConfig, String)> {
        let mut items = self.inputs.iter().flat_map(|&(input, _)| {
            (0..input.spec.kernel_arguments.len()).map(move |index| (input, index))
        });
        items.nth(position).map(|(input, index)| (input, format!("kernelArguments[{index}]")))
    }

    fn entry(&self, name: &str) -> Option<(&'a MachineConfig, String)> {
        let (input, parsed) = self.inputs.get(self.entries.get(name)?.1)?;
        Some((input, format!("config.{}", parsed.as_ref()?.locate(name)?)))
    }

    fn account(&self, list: &str, name: &str, field: &str) -> Option<(&'a MachineConfig, String)> {
        self.inputs.iter().rev().find_map(|(input, parsed)| {
            let passwd = json!(parsed.as_ref()?.config.passwd);
            let sets_it = |account: &Value| account["name"] == name && !account[field].is_null();
            let index = passwd[list].as_array()?.iter().position(sets_it)?;
            Some((*input, format!("config.passwd.{list}[{index}].{field}")))
        })
    }

    fn field(&self, field: &str) -> Option<(&'a MachineConfig, String)> {
        let pointer = format!("/{}", field.replace('.', "/"));
        let sets_it =
            |input: &&MachineConfig| json!(input.spec).pointer(&pointer).is_some_and(is_set);
        Some((self.inputs.iter().rev().map(|(input, _)| *input).find(sets_it)?, field.to_owned()))
    }
}

fn is_set(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => false,
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => fields.values().any(is_set),
        _ => true,
    }
}
