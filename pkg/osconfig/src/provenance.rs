//! Which MachineConfig supplied a part of a merged config.

use machinist_api::machineconfiguration::MachineConfig;
use machinist_ignition::{self as ignition, Config, Parsed, Segment};

use crate::Diagnostic;
use crate::input::reread;

/// The inputs, parsed again to explain a result. A render that succeeds keeps no such record.
pub(crate) struct Inputs<'a>(pub(crate) Vec<(&'a MachineConfig, Parsed)>);

impl<'a> Inputs<'a> {
    pub(crate) fn new(inputs: &[&'a MachineConfig]) -> Self {
        Self(inputs.iter().filter_map(|&input| Some((input, reread(input)?))).collect())
    }

    /// Moves a problem in the merged config to the last input that declares the entry at fault.
    pub(crate) fn attribute(&self, merged: &Config, problem: ignition::FieldError) -> Diagnostic {
        let culprit = || {
            let [_, Segment::Key(list), Segment::Index(index), rest @ ..] = &problem.path.0[..]
            else {
                return None;
            };
            let name = match list.as_ref() {
                "files" => &merged.storage.files.get(*index)?.path,
                "directories" => &merged.storage.directories.get(*index)?.path,
                "links" => &merged.storage.links.get(*index)?.path,
                _ => return None,
            };
            let mut inputs = self.0.iter().rev();
            let (input, mut path) =
                inputs.find_map(|(input, parsed)| Some((input, parsed.locate(name)?)))?;
            path.0.extend_from_slice(rest);
            Some((input, path))
        };
        let message = format!("once merged, {}", problem.message);
        match culprit() {
            Some((input, path)) => {
                Diagnostic::in_config(ignition::FieldError { path, message }).of(input)
            }
            None => Diagnostic::in_config(ignition::FieldError { message, ..problem }),
        }
    }

    /// Moves a problem with a field of a merged user or group to the last input that sets the
    /// field or, if none does, to the last that declares the account.
    pub(crate) fn attribute_account(
        &self,
        merged: &Config,
        problem: ignition::FieldError,
    ) -> Diagnostic {
        let culprit = || {
            let [_, Segment::Key(list), Segment::Index(index), Segment::Key(field)] =
                &problem.path.0[..]
            else {
                return None;
            };
            let accounts = |config: &Config| serde_json::json!(config.passwd)[&**list].take();
            let name = accounts(merged)[index]["name"].take();
            let declarations = self.0.iter().filter_map(|(input, parsed)| {
                let accounts = accounts(&parsed.config);
                let index = accounts.as_array()?.iter().position(|it| it["name"] == name)?;
                Some((!accounts[index][&**field].is_null(), *input, index))
            });
            // Of equal elements, this returns the last.
            declarations.max_by_key(|(sets_field, ..)| *sets_field)
        };
        let Some((_, input, index)) = culprit() else { return Diagnostic::in_config(problem) };
        let mut problem = problem;
        problem.path.0[2] = Segment::Index(index);
        Diagnostic::in_config(problem).of(input)
    }
}
