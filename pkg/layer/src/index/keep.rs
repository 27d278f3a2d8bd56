//! Which files' contents an index keeps. This is only a cache: any other file that a config layer
//! needs costs one more read of its layer. A change here needs a new `LayerIndex::FORMAT`.

pub(super) const MAX_FILE_BYTES: u32 = 64 << 10;
pub(super) const MAX_LAYER_BYTES: usize = 4 << 20;

/// Whether the index keeps the file at `path`: a user database, a unit, a preset, or a setting of
/// sshd, ostree or bootc.
pub(super) fn by_name(path: &[&[u8]]) -> bool {
    let ([b"usr", b"local", b"lib", rest @ ..]
    | [b"usr", b"lib", rest @ ..]
    | [b"etc" | b"lib", rest @ ..]) = path
    else {
        return false;
    };
    matches!(
        rest,
        [b"passwd" | b"group"]
            | [b"systemd", b"system" | b"system-preset", ..]
            | [b"sysusers.d", _]
            | [b"ssh", b"sshd_config"]
            | [b"ssh", b"sshd_config.d", _]
            | [b"ostree", b"prepare-root.conf"]
            | [b"bootc", b"kargs.d", _]
    )
}

/// Whether an index lists what is below `/sysroot/ostree/repo/objects`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum OstreeObjects {
    /// Leave them out. They are most of a bootc image's entries, and each has another path too.
    Omitted,
    /// List them, for an image in which a layer has hard links to a lower layer's objects.
    Listed,
}

pub(super) const OSTREE_OBJECTS: [&[u8]; 4] = [b"sysroot", b"ostree", b"repo", b"objects"];

pub(super) fn is_among_objects(path: &[&[u8]]) -> bool {
    path.len() > OSTREE_OBJECTS.len() && path.starts_with(&OSTREE_OBJECTS)
}

/// Whether `path` is an ostree file object. In an ostree image, a file's contents come first, named
/// by their hash. The file's real path comes later, as a hard link.
pub(super) fn is_ostree_object(path: &[&[u8]]) -> bool {
    matches!(path, [b"sysroot", b"ostree", b"repo", b"objects", _, name] if name.ends_with(b".file"))
}

/// Whether an ostree object looks like one of the files of [`by_name`].
pub(super) fn by_contents(contents: &[u8]) -> bool {
    const TELLING_STARTS: [&[u8]; 13] = [
        b"[Unit]",
        b"[Service]",
        b"[Install]",
        b"[composefs]",
        b"[sysroot]",
        b"kargs",
        b"AuthorizedKeys",
        b"Include /etc/crypto-policies",
        b"Include /etc/ssh/",
        b"u ",
        b"u! ",
        b"g ",
        b"m ",
    ];
    let head = &contents[..contents.len().min(2048)];
    let mut lines = head.split(|&byte| byte == b'\n').peekable();
    let id = lines.peek().and_then(|line| line.split(|&byte| byte == b':').nth(2));
    id.is_some_and(|id| !id.is_empty() && id.iter().all(u8::is_ascii_digit))
        || lines.any(|line| TELLING_STARTS.iter().any(|start| line.starts_with(start)))
}
