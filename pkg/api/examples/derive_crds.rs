//! Prints the CRDs that the Rust types give, one on each line, for `make generate`.

fn main() -> serde_json::Result<()> {
    for crd in machinist_api::derive_crds() {
        println!("{}", serde_json::to_string(&crd)?);
    }
    Ok(())
}
