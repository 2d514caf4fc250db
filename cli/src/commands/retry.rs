//! `crane retry`: runs jobs that did not complete again, under the same ids.

use std::collections::HashSet;
use std::path::PathBuf;

use clap::Args;
use crane_model::api::Change;
use crane_model::job::{JobRef, Rounding, TimeLimit};
use crane_model::resources::Memory;

use crate::base::job_ids::parse_id_list;
use crate::base::output::{outln, print_diagnostic};
use crate::client::changes::{JobResult, change_jobs};
use crate::client::controller::Controller;

/// How many different errors or notices are printed for one job or array.
const MAX_MESSAGES: usize = 8;

#[derive(Args)]
pub(crate) struct Options {
    /// A job, an array, or tasks of one, such as 7, 7_3 or 7_[1-4]
    #[arg(value_name = "JOB", required = true, value_parser = parse_id_list::<JobRef>)]
    jobs: Vec<std::vec::Vec<JobRef>>,
    /// Memory on each node for the new run
    #[arg(long, value_name = "SIZE")]
    mem: Option<Memory>,
    /// Time limit of the new run
    #[arg(short, long, value_name = "LIMIT", value_parser = |text: &str| TimeLimit::parse(text, Rounding::Exact))]
    time: Option<TimeLimit>,
    /// The cluster's configuration [default: $CRANE_CONF]
    #[arg(short = 'C', long, value_name = "FILE")]
    config: Option<PathBuf>,
}

pub(crate) async fn run(Options { jobs, mem, time, config }: Options) -> anyhow::Result<u8> {
    let (jobs, mut controller) = (jobs.concat(), Controller::find(config.as_deref())?);
    let change = Change::Retry { memory: mem, limit: time };
    let results = change_jobs(&mut controller, &jobs, change, false).await;
    for of_target in results.chunk_by(|a, b| a.target == b.target) {
        report(&jobs[of_target[0].target], of_target)?;
    }
    Ok(results.iter().any(|it| it.result.is_err()).into())
}

fn report(job: &JobRef, results: &[JobResult]) -> anyhow::Result<()> {
    let messages = results.iter().flat_map(|it| match &it.result {
        Ok(changed) => changed.notices.clone(),
        Err(error) => vec![format!("{error:#}")],
    });
    let mut seen = HashSet::new();
    let mut messages = messages.filter(|message| seen.insert(message.clone()));
    messages.by_ref().take(MAX_MESSAGES).for_each(|message| print_diagnostic("crane", message));
    if let more @ 1.. = messages.count() {
        print_diagnostic("crane", format_args!("and {more} more such messages for job {job}"));
    }
    if results.iter().any(|it| it.result.is_ok()) {
        outln!("Job {job}: whatever did not complete is back in the queue")?;
    }
    Ok(())
}
