//! `--iterate`: prints a listing repeatedly.

use std::num::NonZeroU32;
use std::time::Duration;

use clap::Args;

use crate::base::output::outln;

#[derive(Args)]
pub(crate) struct Iterate {
    /// Print the listing again every so many seconds, until interrupted
    #[arg(short, long, value_name = "SECONDS")]
    iterate: Option<NonZeroU32>,
}

impl Iterate {
    /// Stops when `list` returns an exit code other than 0. Each listing has the date above it, unless
    /// there is no header. Without `--iterate` the date is printed only if `always_dated`.
    pub(crate) async fn run(
        &self,
        has_header: bool,
        always_dated: bool,
        list: impl AsyncFn() -> anyhow::Result<u8>,
    ) -> anyhow::Result<u8> {
        loop {
            if has_header && (always_dated || self.iterate.is_some()) {
                outln!("{}", jiff::ZonedDateTime::now().strftime("%a %b %d %T %Y"))?;
            }
            match (list().await?, self.iterate) {
                (0, Some(seconds)) => {
                    outln!("")?;
                    tokio::time::sleep(Duration::from_secs(seconds.get().into())).await;
                }
                (code, _) => return Ok(code),
            }
        }
    }
}
