//! The host's users and groups.

use crate::host::Host;

#[derive(Clone, Copy)]
pub(crate) enum Database {
    Users,
    Groups,
}

impl Host {
    /// The ID of a local account. A number stands for itself.
    pub(crate) fn account_id(&self, database: Database, name: &str) -> Option<u32> {
        let files = match database {
            Database::Users => ["/etc/passwd", "/usr/lib/passwd"],
            Database::Groups => ["/etc/group", "/usr/lib/group"],
        };
        let id_in = |file: &str| {
            let text = self.text(file).ok()?;
            let rest = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
            rest.split(':').nth(1)?.parse().ok()
        };
        // To chown, the highest number means "leave it as it is".
        name.parse().ok().or_else(|| files.into_iter().find_map(id_in)).filter(|id| *id != u32::MAX)
    }
}
