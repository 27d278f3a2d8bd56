//! What the build of a pool's image would refuse or leave out.

use std::collections::BTreeSet;

use kube::ResourceExt;
use machinist_image::{Client, Effect, Images, Proxy, Remark, Remote, Settings, Stage};
use machinist_osconfig::build_names;

use super::locate::Locator;
use super::settings;
use crate::bases::Bases;
use crate::finding::{Finding, Report};
use crate::pools::Pools;
use crate::progress::Meter;
use crate::signing::base_keys;
use crate::target::Target;
use crate::terminal;

/// Without `bases` it sends no request, and passes over what depends on the base.
pub(crate) async fn check_image(
    pools: &Pools,
    target: &Target,
    bases: Option<&Bases<'_>>,
) -> anyhow::Result<Report> {
    let mut report = Report::default();
    settings::check(pools, target, &mut report);
    let content = target.content();
    let architecture = target.architectures().first().copied().unwrap_or_default();
    // With a proxy of its own, even an empty one, the client ignores the environment's.
    let offline = Settings { proxy: Some(Proxy::default()), ..Settings::default() };
    let offline = Images::new().client(offline)?;
    let mut remarks = with_trust(offline, target).check_offline(&content, architecture).await?;

    let is_refused = remarks.iter().any(|remark| remark.effect == Effect::Refused);
    if let Some(bases) = bases
        && !is_refused
        && report.errors.is_empty()
    {
        let on_base = async {
            let meter = Meter::new()?;
            let (client, mut base) = bases.open(target, &meter)?;
            let base_keys = base_keys(target)?;
            if !base_keys.is_empty() {
                base = Remote { reference: client.resolve(&base).await?, ..base };
                client.verify(&base, &base_keys).await?;
            }
            let needs_job = target.job_reasons(None).is_some();
            let stage = if needs_job { Stage::Incomplete } else { Stage::Final };
            anyhow::Ok(with_trust(client, target).check(&content, &base, stage).await?)
        };
        match on_base.await {
            Ok(all) => remarks = all,
            Err(error) => {
                report.errors.push(Finding::of_pool(&content.pool, terminal::causes(&error)))
            }
        }
    }
    place(pools, target, remarks, &mut report);
    Ok(report)
}

/// The keys are in a Secret, but whether the image can take them does not depend on them.
fn with_trust(client: Client, target: &Target) -> Client {
    let signing = target.policy.as_ref().and_then(|policy| policy.spec.signing.as_ref());
    let push_spec = target.os_config.as_ref().map(|config| &config.spec.rendered_image_push_spec);
    match (signing, push_spec.and_then(|spec| build_names::repository(spec).parse().ok())) {
        (Some(signing), Some(repository)) if signing.trust => client.with_trust(&repository, &[]),
        _ => client,
    }
}

fn place(pools: &Pools, target: &Target, remarks: BTreeSet<Remark>, report: &mut Report) {
    if remarks.is_empty() {
        return;
    }
    let locator = Locator::new(pools, &target.pool);
    for Remark { message, effect, subject } in remarks {
        let finding = match locator.find(&subject) {
            Some((manifest, field)) => manifest.finding(&field, message),
            None => Finding::of_pool(&target.pool.name_any(), message),
        };
        match effect {
            Effect::Refused => report.errors.push(finding),
            Effect::LeftOut => report.warnings.push(finding),
        }
    }
}
