//! The errors that scontrol reports in its own words.

use std::fmt;

use crane_model::job::JobRef;

#[derive(Debug)]
pub(super) enum NotFound {
    Job(JobRef),
    Node(String),
    Partition(String),
}

impl fmt::Display for NotFound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Job(job) => write!(f, "there is no job {job}"),
            Self::Node(name) => write!(f, "there is no node {name}"),
            Self::Partition(name) => write!(f, "there is no partition {name:?}"),
        }
    }
}
