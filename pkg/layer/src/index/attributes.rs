//! Extended attributes, such as a program's capabilities, held as sorted lines of `NAME=VALUE`.
//! A change here needs a new `LayerIndex::FORMAT`.

use std::collections::HashMap;
use std::io::Read;

use tar::EntryType;

use super::IndexError;
use super::builder::components;
use super::stream::Member;

const PAX_PREFIX: &str = "SCHILY.xattr.";
const ACCESS_ACL: &str = "system.posix_acl_access";
/// A host or a container runtime sets these for itself, or they sign the original bytes.
const LEFT_OUT: [&str; 7] = [
    "security.evm",
    "security.ima",
    "security.selinux",
    "trusted.overlay.",
    "user.containers.",
    "user.ostreemeta",
    "user.overlay.",
];
/// Stands for an attribute with a line feed in it, which neither our tar reader nor bootc's can read.
const UNREADABLE: &[u8] = b"?\n";
const MAX_OBJECT_BYTES: u64 = 1 << 20;
const MAX_HELD_BYTES: usize = 16 << 20;

/// Reads the attributes of a layer's members, which must come in order.
#[derive(Default)]
pub(super) struct AttributeReader {
    /// By checksum. ostree gives a file object's attributes in members of their own, before it.
    of_objects: HashMap<Vec<u8>, Vec<u8>>,
    held_bytes: usize,
}

impl AttributeReader {
    pub(super) fn read(
        &mut self,
        path: &[&[u8]],
        member: &mut Member,
    ) -> Result<Vec<u8>, IndexError> {
        match ostree_object(path) {
            Some((checksum, b"file-xattrs" | b"file-xattrs-link")) => {
                self.hold(checksum, member)?;
                Ok(Vec::new())
            }
            Some((checksum, b"file")) if self.of_objects.contains_key(&checksum) => {
                Ok(self.of_objects[&checksum].clone())
            }
            _ => of_header(member),
        }
    }

    fn hold(&mut self, checksum: Vec<u8>, member: &mut Member) -> Result<(), IndexError> {
        let attributes = if member.header().entry_type() == EntryType::Link {
            let target = member.link_name_bytes().unwrap_or_default();
            let linked = ostree_object(&components(&target)?).map(|(checksum, _)| checksum);
            linked.and_then(|it| self.of_objects.get(&it)).cloned().unwrap_or_default()
        } else {
            let mut bytes = Vec::new();
            member.take(MAX_OBJECT_BYTES).read_to_end(&mut bytes).map_err(IndexError::malformed)?;
            of_variant(&bytes).unwrap_or_else(|| UNREADABLE.into())
        };
        if !attributes.is_empty() {
            self.held_bytes += checksum.len() + attributes.len();
            self.of_objects.insert(checksum, attributes);
        }
        if self.held_bytes > MAX_HELD_BYTES {
            let limit = MAX_HELD_BYTES >> 20;
            return Err(IndexError::TooLarge(format!("its attributes are over {limit} MiB")));
        }
        Ok(())
    }
}

/// The checksum and the type of an object in the ostree repository.
fn ostree_object<'a>(path: &[&'a [u8]]) -> Option<(Vec<u8>, &'a [u8])> {
    let &[b"sysroot", b"ostree", b"repo", b"objects", start, name] = path else { return None };
    let dot = name.iter().position(|&byte| byte == b'.')?;
    Some(([start, &name[..dot]].concat(), &name[dot + 1..]))
}

fn of_header(member: &mut Member) -> Result<Vec<u8>, IndexError> {
    let records = member.pax_extensions().map_err(IndexError::malformed)?.into_iter().flatten();
    Ok(sorted(records.filter_map(|record| match record {
        Ok(it) => line(it.key_bytes().strip_prefix(PAX_PREFIX.as_bytes())?, it.value_bytes()),
        Err(_) => Some(UNREADABLE.into()),
    })))
}

/// Reads a GVariant of the type `a(ayay)`. A container ends with the offsets of its parts' ends.
fn of_variant(bytes: &[u8]) -> Option<Vec<u8>> {
    let width = |container: &[u8]| match container.len() {
        ..0x100 => 1,
        0x100..0x1_0000 => 2,
        _ => 4,
    };
    let number = |bytes: &[u8]| bytes.iter().rfold(0, |sum, &byte| sum << 8 | usize::from(byte));
    let Some(last) = bytes.len().checked_sub(width(bytes)) else { return Some(Vec::new()) };
    let (mut lines, mut start) = (Vec::new(), 0);
    for end in bytes.get(number(&bytes[last..])..)?.chunks(width(bytes)).map(number) {
        let pair = bytes.get(start..end)?;
        let (pair, offset) = pair.split_at(pair.len().checked_sub(width(pair))?);
        let (name, value) = pair.split_at_checked(number(offset))?;
        lines.extend(line(name.strip_suffix(b"\0").unwrap_or(name), value));
        start = end;
    }
    Some(sorted(lines.into_iter()))
}

fn line(name: &[u8], value: &[u8]) -> Option<Vec<u8>> {
    if LEFT_OUT.iter().any(|start| name.starts_with(start.as_bytes())) {
        return None;
    }
    let is_plain = str::from_utf8(name).is_ok_and(|name| !name.contains(['=', '\n']));
    let is_readable = is_plain && !value.contains(&b'\n');
    Some(if is_readable { [name, b"=", value, b"\n"].concat() } else { UNREADABLE.into() })
}

fn sorted(lines: impl Iterator<Item = Vec<u8>>) -> Vec<u8> {
    let mut lines = Vec::from_iter(lines);
    lines.sort_unstable();
    lines.dedup();
    lines.concat()
}

/// Whether [`pax_records`] gives all of them.
pub(crate) fn can_be_written(attributes: &[u8]) -> bool {
    !attributes.split_inclusive(|&byte| byte == b'\n').any(|line| line == UNREADABLE)
}

/// The records that give a member with this mode these attributes.
pub(crate) fn pax_records(attributes: &[u8], mode: u32) -> Vec<(String, Vec<u8>)> {
    let record = |line: &[u8]| {
        let (name, value) = line.split_at(line.iter().position(|&byte| byte == b'=')?);
        let (name, mut value) = (str::from_utf8(name).ok()?, value[1..].to_vec());
        if name == ACCESS_ACL {
            apply_mode(&mut value, mode);
        }
        Some((format!("{PAX_PREFIX}{name}"), value))
    };
    attributes.split(|&byte| byte == b'\n').filter_map(record).collect()
}

/// Changes an ACL as chmod(2) does. Setting the old one would bring the old mode back.
fn apply_mode(acl: &mut [u8], mode: u32) {
    let [owner, owning_group, mask, others] = [0x01, 0x04, 0x10, 0x20];
    // After the version, each entry has a tag, the rights and an ID.
    let (entries, _) = acl.get_mut(4..).unwrap_or_default().as_chunks_mut::<8>();
    let group = if entries.iter().any(|entry| entry[0] == mask) { mask } else { owning_group };
    for entry in entries {
        if let Some(class) = [others, group, owner].iter().position(|tag| *tag == entry[0]) {
            entry[2] = (mode >> (3 * class)) as u8 & 7;
        }
    }
}
