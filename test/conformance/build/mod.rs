//! The build controller on other projects' CRDs, and OpenShift's validation suites on ours.

mod bootc;
#[path = "../../integration/build/job_result.rs"]
mod job_result;
mod openshift;
#[path = "../../integration/build/pool.rs"]
mod pool;
#[path = "../../integration/build/site.rs"]
mod site;
mod validation;

use std::path::PathBuf;

fn conformance_path(path: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("CONFORMANCE_DIR").expect("CONFORMANCE_DIR is not set"))
        .join(path)
}
