//! The command line of `ostree-ext`, the library with which bootc imports images into ostree.

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    ostree_ext::cli::run_from_iter(std::env::args_os()).await
}
