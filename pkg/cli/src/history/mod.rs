//! `machinist history`.
//!
//! Times and changes come from the MachineOSConfig's annotations, and the rest from the images
//! themselves, so no MachineOSBuild or render is needed.

mod text;
mod users;

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, stream};
use k8s_openapi::jiff::Timestamp;
use machinist_api::os_build::{ImageHistory, ImageLog, SourceChanges, digest_of};
use machinist_image::{Description, ErrorKind};
use serde::Serialize;

use self::users::{ImageUsers, Users};
use crate::cluster::Connection;
use crate::pool_images::PoolImages;
use crate::pool_registry::PoolRegistry;
use crate::registry::RegistryOptions;
use crate::terminal::{self, Format};

const IMAGES_AT_ONCE: usize = 8;

/// Lists the images that a pool has had.
#[derive(Debug, Clone)]
pub struct History {
    /// The pool's name.
    pub pool: String,
    /// `None` is text for people.
    pub format: Option<Format>,
    /// The manager's namespace, which holds the push Secret.
    pub namespace: String,
    /// How the pool's registry is reached.
    pub registry: RegistryOptions,
    /// Which cluster to ask.
    pub connection: Connection,
}

/// One time that an image was current. Its serialised form is `-o json`, where null is unknown.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    image: String,
    current: bool,
    pinned: bool,
    since: Option<Timestamp>,
    until: Option<Timestamp>,
    changes: Option<SourceChanges>,
    in_registry: Option<bool>,
    base: Option<String>,
    render: Option<String>,
    signed: Option<bool>,
    #[serde(flatten)]
    users: ImageUsers,
}

impl History {
    /// Prints the list. What the registry does not tell is shown as unknown, with a warning.
    pub async fn run(&self) -> anyhow::Result<()> {
        let cluster = self.connection.open().await?;
        let pool = PoolImages::read(&cluster, &self.pool).await?;
        let mut rows = rows(&pool);
        let registry =
            PoolRegistry::open(&self.registry, &cluster, &self.namespace, &pool.config).await?;
        let (users, found) = futures::join!(Users::read(&cluster), read_images(&registry, &rows));
        for row in &mut rows {
            let mut digests = vec![digest_of(&row.image)];
            row.in_registry = found.get(&row.image).map(Option::is_some);
            if let Some(Some((image, is_signed))) = found.get(&row.image) {
                digests.extend(image.parts.iter().map(|part| part.as_str()));
                row.base = image.base.as_ref().map(ToString::to_string);
                row.render.clone_from(&image.render);
                row.signed = Some(*is_signed);
            }
            row.users = users.of(&digests);
        }
        match self.format {
            Some(format) => {
                format.print(&serde_json::json!({"pool": self.pool, "images": rows}))?
            }
            None => text::page(&self.pool, &rows).print()?,
        };
        Ok(())
    }
}

/// The latest first. A pin that the pool has not built comes before them all.
fn rows(pool: &PoolImages) -> Vec<Row> {
    let row = |image: &str| Row { image: image.to_owned(), ..Row::default() };
    let (mut rows, mut until) = (Vec::new(), None);
    for entry in ImageLog::of(&pool.config).unwrap_or_default().entries {
        let until = until.replace(entry.since);
        rows.push(Row {
            since: Some(entry.since),
            until,
            changes: entry.changes,
            ..row(&entry.image)
        });
    }
    if let Some(current) = pool.config.image() {
        // The log is written a moment after the status.
        if rows.first().is_none_or(|latest| latest.image != current) {
            rows.insert(0, row(current));
        }
        rows[0].current = true;
    }
    let history = ImageHistory::of(&pool.config);
    for image in pool.built() {
        if rows.iter().all(|row| row.image != image) {
            let since = history.position(&image).map(|position| history.entries[position].since);
            rows.push(Row { since, ..row(&image) });
        }
    }
    if let Some(pin) = pool.pin() {
        match rows.iter_mut().find(|row| digest_of(&row.image) == digest_of(pin)) {
            Some(row) => row.pinned = true,
            None => rows.insert(0, Row { pinned: true, ..row(pin) }),
        }
    }
    rows
}

/// Each image that the registry answers for: `None` if it is gone, else with whether it is signed.
async fn read_images(
    registry: &PoolRegistry,
    rows: &[Row],
) -> BTreeMap<String, Option<(Description, bool)>> {
    let read = async |image: &str| -> anyhow::Result<_> {
        let (client, remote) = (&registry.client, registry.remote(image.parse()?)?);
        match client.describe(&remote, &BTreeSet::new()).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            description => Ok(Some((description?, client.is_signed(&remote).await?))),
        }
    };
    let images = BTreeSet::from_iter(rows.iter().map(|row| row.image.as_str()));
    let reads = stream::iter(images).map(async |image| (image, read(image).await));
    let (mut found, mut failures) = (BTreeMap::new(), Vec::new());
    for (image, outcome) in reads.buffered(IMAGES_AT_ONCE).collect::<Vec<_>>().await {
        match outcome {
            Ok(outcome) => drop(found.insert(image.to_owned(), outcome)),
            Err(error) => failures.push(error),
        }
    }
    if let Some(first) = failures.first() {
        let (count, cause) = (failures.len(), terminal::causes(first));
        terminal::warn(format!(
            "the base and signature of {count} of the images are unknown: {cause}"
        ));
    }
    found
}
