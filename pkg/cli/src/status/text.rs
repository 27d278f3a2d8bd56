//! The summary, for people.

use k8s_openapi::jiff::Timestamp;

use super::health::{Health, State};
use super::rollout_text;
use super::summary::Summary;
use crate::terminal::{BOLD, CYAN, GREEN, PLAIN, Page, RED, YELLOW, age};

/// `before` is the summary that a watch has shown last.
pub(super) fn page(
    summary: &Summary,
    before: Option<&Summary>,
    now: Timestamp,
    is_one_of_many: bool,
) -> Page {
    let mut page = Page::default();
    let ago = |time| ago(time, now);
    if is_one_of_many {
        page.line(CYAN, format!("--- {now:.0}"));
    }
    for pool in summary.pools.iter().flatten() {
        let paused = if pool.paused { ", paused" } else { "" };
        let pinned = if pool.pin.is_some() { ", pinned" } else { "" };
        section(
            &mut page,
            &format!("pool {}", pool.name),
            &pool.health,
            &format!("{paused}{pinned}, age {}", ago(pool.created)),
        );
        field(&mut page, "render", pool.render.as_deref().unwrap_or("none yet"));
        if let Some(build) = &pool.build {
            field(
                &mut page,
                "build",
                &format!("{} ({}, {} ago)", build.name, build.state, ago(build.since)),
            );
        }
        if let Some(image) = &pool.image {
            field(&mut page, "image", image);
        }
        if let Some(pin) = &pool.pin {
            field(&mut page, "pin", pin);
        }
        if let Some(update) = &pool.base_update {
            field(&mut page, "update", update);
        }
        if let Some(rollout) = &pool.rollout {
            rollout_text::rollout(&mut page, rollout, pool.pin.as_ref().or(pool.image.as_ref()));
        }
        for warning in &pool.warnings {
            page.line(YELLOW, format!("  warning: {warning}"));
        }
    }
    if summary.pools.as_ref().is_some_and(Vec::is_empty) && summary.pool_problems.is_empty() {
        page.line(BOLD, "pools: none");
    }
    for problem in &summary.pool_problems {
        page.line(YELLOW, format!("pools: {problem}"));
    }
    if let Some(health) = &summary.resource_override {
        section(&mut page, "resource override", health, "");
    }
    if let Some(health) = &summary.config_observer {
        section(&mut page, "config observer", health, "");
    }
    section(&mut page, "leader", &summary.leader.health, "");
    if let Some(holder) = &summary.leader.holder {
        field(&mut page, "holder", &format!("{holder} (for {})", ago(summary.leader.since)));
    }
    if let Some(nodes) = &summary.nodes {
        rollout_text::nodes(&mut page, nodes, before.and_then(|it| it.nodes.as_deref()), now);
    }
    page
}

pub(super) fn ago(time: Option<Timestamp>, now: Timestamp) -> String {
    time.map_or("unknown".into(), |time| age(now.duration_since(time).as_secs()))
}

fn section(page: &mut Page, title: &str, health: &Health, details: &str) {
    let style = match health.state {
        State::Ready => GREEN,
        State::Progressing | State::Unknown => YELLOW,
        State::Degraded => RED,
        State::Idle => PLAIN,
    };
    page.line(style.bold(), format!("{title}: {:?}{details}", health.state));
    for cause in &health.causes {
        field(page, "cause", cause);
    }
}

pub(super) fn field(page: &mut Page, name: &str, value: &str) {
    for (index, line) in value.lines().enumerate() {
        page.line(PLAIN, format!("  {:6}  {line}", if index == 0 { name } else { "" }));
    }
}
