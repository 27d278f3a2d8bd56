//! A configuration as people think of it: files, units, users. `diff` and `blame` work on these.

use std::collections::BTreeMap;
use std::fmt;

use machinist_api::machineconfiguration::MachineConfigSpec;
use machinist_ignition::Resource;
use serde_json::{Value, json};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Class {
    /// What an image says of itself.
    Image,
    File,
    Directory,
    Link,
    Unit,
    DropIn,
    User,
    Group,
    KernelArguments,
    /// Everything else, so that no change goes unseen.
    Settings,
    OsConfig,
    Policy,
    TrustBundle,
    /// The files below an image's config layer.
    Foundation,
}

/// What an entry is about.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Subject {
    pub(crate) class: Class,
    pub(crate) name: String,
}

impl Class {
    pub(crate) fn noun(self) -> &'static str {
        match self {
            Self::Image => "image",
            Self::File => "file",
            Self::Directory => "directory",
            Self::Link => "link",
            Self::Unit => "unit",
            Self::DropIn => "drop-in",
            Self::User => "user",
            Self::Group => "group",
            Self::KernelArguments => "kernel arguments",
            Self::Settings => "settings",
            Self::OsConfig => "MachineOSConfig",
            Self::Policy => "MachineOSPolicy",
            Self::TrustBundle => "trust bundle",
            Self::Foundation => "foundation",
        }
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let class = self.class.noun();
        if self.name.is_empty() { f.write_str(class) } else { write!(f, "{class} {}", self.name) }
    }
}

/// One scalar. The items of a list of scalars share a name.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Attribute {
    pub(crate) name: String,
    pub(crate) value: String,
}

/// Contents, which are decoded only if they are to be shown.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Body {
    Text(String),
    Encoded(Resource),
    Bytes(Vec<u8>),
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Entry {
    pub(crate) attributes: Vec<Attribute>,
    /// By field: `contents`, `append[0]`.
    pub(crate) bodies: BTreeMap<String, Body>,
}

impl Entry {
    fn add(&mut self, class: Class, field: &str, value: &Value) {
        let text = match value {
            Value::Null => return,
            Value::Object(fields) => {
                let inline = if class == Class::File { inline_resource(value) } else { None };
                let in_body = if inline.is_some() { &["source", "compression"][..] } else { &[] };
                self.bodies.extend(inline.map(|data| (field.to_owned(), Body::Encoded(data))));
                for (key, value) in fields.iter().filter(|(key, _)| !in_body.contains(&&***key)) {
                    self.add(class, format!("{field}.{key}").trim_start_matches('.'), value);
                }
                return;
            }
            Value::Array(items) => {
                for (index, item) in items.iter().enumerate() {
                    let position =
                        if item.is_object() { format!("[{index}]") } else { String::new() };
                    self.add(class, &format!("{field}{position}"), item);
                }
                return;
            }
            Value::String(text) if field == "contents" || field.ends_with("].content") => {
                self.bodies.insert(field.to_owned(), Body::Text(text.clone()));
                return;
            }
            Value::String(text) => text.clone(),
            other => match other.as_u64() {
                Some(mode) if field == "mode" => format!("{mode:04o}"),
                _ => other.to_string(),
            },
        };
        self.attributes.push(Attribute { name: field.to_owned(), value: text });
    }
}

fn inline_resource(value: &Value) -> Option<Resource> {
    let text = |key: &str| value[key].as_str().map(str::to_owned);
    let resource = Resource {
        source: Some(text("source")?),
        compression: text("compression"),
        ..Resource::default()
    };
    resource.remote().is_none().then_some(resource)
}

#[derive(Debug, Default)]
pub(crate) struct Entries(pub(crate) BTreeMap<Subject, Entry>);

impl Entries {
    pub(crate) fn of(spec: &MachineConfigSpec) -> Self {
        let mut entries = Self::default();
        let mut rest = json!(spec);
        // Parsing brings every version to one form. A stored render that fails it has that form.
        if let Some(Ok(parsed)) =
            spec.config.as_ref().map(|raw| machinist_ignition::parse(raw.get()))
        {
            rest["config"] = json!(parsed.config);
        }
        for (class, list, key) in [
            (Class::File, "/config/storage/files", "path"),
            (Class::Directory, "/config/storage/directories", "path"),
            (Class::Link, "/config/storage/links", "path"),
            (Class::Unit, "/config/systemd/units", "name"),
            (Class::User, "/config/passwd/users", "name"),
            (Class::Group, "/config/passwd/groups", "name"),
        ] {
            for (name, mut item) in take_keyed(&mut rest, list, key) {
                let drop_ins = take_keyed(&mut item, "/dropins", "name");
                for (file, drop_in) in &drop_ins {
                    entries.insert(Class::DropIn, &format!("{name}.d/{file}"), drop_in);
                }
                // A unit that is listed only for its drop-ins is itself left alone.
                if drop_ins.is_empty()
                    || item.as_object().into_iter().flatten().any(|(_, value)| !value.is_null())
                {
                    entries.insert(class, &name, &item);
                }
            }
        }
        entries.insert(Class::KernelArguments, "", &take(&mut rest, "/kernelArguments"));
        take(&mut rest, "/config/ignition/version");
        if let Some(settings) = rest.as_object_mut() {
            settings.retain(|_, value| *value != "" && *value != false && *value != "default");
        }
        entries.insert(Class::Settings, "", &rest);
        entries
    }

    pub(crate) fn insert(&mut self, class: Class, name: &str, value: &Value) {
        let mut entry = Entry::default();
        entry.add(class, "", value);
        self.0.insert(Subject { class, name: name.to_owned() }, entry);
    }
}

fn take(value: &mut Value, pointer: &str) -> Value {
    value.pointer_mut(pointer).map(Value::take).unwrap_or_default()
}

/// Removes a list, and gives each item apart from its key.
fn take_keyed(value: &mut Value, pointer: &str, key: &str) -> Vec<(String, Value)> {
    let Value::Array(items) = take(value, pointer) else { return Vec::new() };
    let split = |mut item: Value| {
        (take(&mut item, &format!("/{key}")).as_str().unwrap_or_default().to_owned(), item)
    };
    items.into_iter().map(split).collect()
}
