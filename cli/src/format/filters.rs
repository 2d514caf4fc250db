//! The options that choose jobs, for cqueue, cacct and ccancel.

use std::ffi::OsString;

use clap::Args;
use crane_model::{HostList, Job, JobQuery, JobRef, JobReport, JobState};
use nix::unistd::getuid;

use crate::base::dialect::Dialect;
use crate::base::job_ids::parse_id_list;
use crate::base::usage::UsageError;
use crate::base::users::uid;

#[derive(Args)]
pub(crate) struct Filters {
    /// Only jobs of these users
    #[arg(short, long, aliases = ["users", "uid"], value_name = "USERS", value_delimiter = ',')]
    user: Vec<String>,
    /// Only your own jobs
    #[arg(long, alias = "self")]
    me: bool,
    /// Only jobs with these names
    #[arg(short, long, alias = "jobname", value_name = "NAMES", value_delimiter = ',')]
    name: Vec<OsString>,
    /// Only jobs in these partitions
    #[arg(short, long, value_name = "NAMES", value_delimiter = ',')]
    partition: Vec<String>,
    /// Only jobs of these accounts
    #[arg(short = 'A', long, alias = "accounts", value_name = "NAMES", value_delimiter = ',')]
    account: Vec<String>,
    /// Only jobs in these states, by name or code, or all
    #[arg(short = 't', long, alias = "state", value_name = "STATES", value_delimiter = ',')]
    states: Vec<String>,
    /// Only jobs on any of these nodes
    #[arg(short = 'w', long, alias = "nodes", value_name = "HOSTS")]
    nodelist: Option<HostList>,
}

impl Filters {
    /// History is included if a final state is asked for.
    pub(crate) fn query(&self, dialect: Dialect) -> Result<JobQuery, UsageError> {
        let mut users: Vec<u32> = self
            .user
            .iter()
            .map(|name| {
                uid(name.trim())
                    .ok_or_else(|| UsageError(format!("unknown user {name:?} in --user")))
            })
            .collect::<Result<_, _>>()?;
        users.extend(self.me.then(|| getuid().as_raw()));
        let mut states = Vec::new();
        for word in &self.states {
            states.extend(named_states(word.trim(), dialect)?);
        }
        // An empty list would mean any state. No job is in a partition without a name.
        let matches_none = states.is_empty() && !self.states.is_empty();
        Ok(JobQuery {
            users,
            names: self.name.clone(),
            partitions: if matches_none { vec![String::new()] } else { self.partition.clone() },
            accounts: self.account.clone(),
            history: states.iter().any(|state| state.is_final()),
            states,
            nodes: self.nodelist.clone().unwrap_or_default(),
            ..JobQuery::default()
        })
    }
}

/// Filters that the command applies itself, to what the controller has sent.
#[derive(Args)]
pub(crate) struct Labels {
    /// Only jobs that named one of these qualities of service
    #[arg(short, long, value_name = "NAMES", value_delimiter = ',')]
    qos: Vec<String>,
    /// Only jobs in these reservations
    #[arg(short = 'R', long, value_name = "NAMES", value_delimiter = ',')]
    reservation: Vec<String>,
    /// Only jobs with these wckeys
    #[arg(long, alias = "wckeys", value_name = "KEYS", value_delimiter = ',')]
    wckey: Vec<String>,
}

impl Labels {
    pub(crate) fn are_given(&self) -> bool {
        !(self.qos.is_empty() && self.reservation.is_empty() && self.wckey.is_empty())
    }

    pub(crate) fn admit(&self, Job { spec, .. }: &Job) -> bool {
        [(&self.qos, &spec.qos), (&self.reservation, &spec.reservation), (&self.wckey, &spec.wckey)]
            .iter()
            .all(|(wanted, label)| wanted.is_empty() || wanted.contains(label))
    }
}

/// Jobs chosen by id, where an array's id stands for all of its tasks.
#[derive(Args)]
pub(crate) struct Named {
    /// Only these jobs, arrays or array tasks
    #[arg(short, long, alias = "job", value_name = "IDS", value_parser = parse_id_list::<JobRef>)]
    pub jobs: Vec<std::vec::Vec<JobRef>>,
}

impl Named {
    pub(crate) fn ids(&self) -> Vec<crane_model::JobId> {
        self.jobs.iter().flatten().map(|wanted| wanted.job).collect()
    }

    /// Keeps the reports of the named jobs and, of tasks that wait as one record, the named ones.
    pub(crate) fn narrow(&self, reports: &mut Vec<JobReport>) {
        reports.retain(|report| self.admits(report));
        for JobReport { job, .. } in reports.iter_mut().filter(|_| !self.jobs.is_empty()) {
            job.array.iter_mut().for_each(|part| part.narrow(job.id, self.jobs.iter().flatten()));
        }
    }

    pub(crate) fn admits(&self, report: &JobReport) -> bool {
        self.jobs.is_empty() || self.jobs.iter().flatten().any(|wanted| report.job.is_among(wanted))
    }
}

/// Slurm's states that no job here is ever in. Pollers list them beside the others.
const NEVER: &str = "BF BOOT_FAIL CF CONFIGURING RD RESV_DEL_HOLD RF REQUEUE_FED RH REQUEUE_HOLD \
    RS RESIZING RV REVOKED SE SPECIAL_EXIT SI SIGNALING SO STAGE_OUT ST STOPPED";

fn named_states(word: &str, dialect: Dialect) -> Result<Vec<JobState>, UsageError> {
    let upper = word.to_ascii_uppercase();
    let name = match (upper.as_str(), dialect) {
        ("ALL", _) => return Ok(JobState::ALL.to_vec()),
        (name, _) if NEVER.split_whitespace().any(|never| never == name) => return Ok(Vec::new()),
        ("CANCELED", _) | ("X", Dialect::Crane) => "CA",
        ("P", Dialect::Crane) => "PD",
        ("C", Dialect::Crane) => "CD",
        ("O" | "OUTOFMEMORY", Dialect::Crane) => "OOM",
        ("T" | "EXCEEDTIMELIMIT", Dialect::Crane) => "TO",
        (name, _) => name,
    };
    let state = JobState::ALL.iter().find(|state| [state.name(), state.code()].contains(&name));
    state.map(|state| vec![*state]).ok_or_else(|| {
        let names: Vec<&str> = JobState::ALL.iter().map(|state| state.name()).collect();
        UsageError(format!("unknown state {word:?} (try {} or all)", names.join(", ")))
    })
}
