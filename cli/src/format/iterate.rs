//! `--iterate`: a listing printed again and again.

use std::num::NonZeroU32;
use std::time::Duration;

use clap::Args;

use crate::base::output::outln;

#[derive(Args)]
pub(crate) struct Repetition {
    /// Print the listing again every so many seconds, until interrupted
    #[arg(short, long, value_name = "SECONDS")]
    iterate: Option<NonZeroU32>,
}

impl Repetition {
    /// `list` returns an exit code, and any but 0 is the last. With `dated`, even a single listing
    /// has the date above it; `None` is for output that has no header.
    pub(crate) async fn run(
        &self,
        dated: Option<bool>,
        list: impl AsyncFn() -> anyhow::Result<u8>,
    ) -> anyhow::Result<u8> {
        loop {
            if dated.is_some_and(|dated| dated || self.iterate.is_some()) {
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
