//! The listings: cqueue, cacct and cinfo, over one table of fields for jobs and one for nodes.

pub(crate) mod acct;
mod defaults;
pub(crate) mod escapes;
mod filters;
pub(crate) mod info;
pub(crate) mod job_fields;
mod layout;
pub(crate) mod node_fields;
pub(crate) mod queue;
mod repetition;
mod sacct_columns;
mod sacct_fields;
pub(crate) mod sinfo_fields;
pub(crate) mod slurm_fields;
mod slurm_words;
mod spells;
mod tres;
mod value;
mod window;

use std::cell::RefCell;
use std::collections::HashMap;

use clap::Args;
use nix::unistd::{Uid, User};

pub(crate) use self::defaults::{adopt_time_format, is_on, with_defaults};
pub(crate) use self::filters::{Filters, Labels, Named, list_of, uid};
pub(crate) use self::value::{Field, Value, to_json};

/// How a listing is printed.
#[derive(Args)]
struct Presentation {
    /// Columns: field names separated by commas, each with an optional %WIDTH, or text with %LETTER fields
    #[arg(short = 'o', long, value_name = "FORMAT")]
    format: Option<String>,
    /// Leave out the header
    #[arg(short = 'N', long)]
    noheader: bool,
    /// Print every field as JSON
    #[arg(long, conflicts_with = "format")]
    json: bool,
    /// Print at most this many rows
    #[arg(short, long, value_name = "COUNT")]
    max_lines: Option<usize>,
}

impl Presentation {
    fn has_header(&self) -> bool {
        !self.noheader && !self.json
    }
}

/// A user who is not in the password file goes by number.
pub(crate) fn user_name(uid: u32) -> String {
    thread_local!(static NAMES: RefCell<HashMap<u32, String>> = RefCell::default());
    let look_up = || {
        User::from_uid(Uid::from_raw(uid))
            .ok()
            .flatten()
            .map_or_else(|| uid.to_string(), |user| user.name)
    };
    NAMES.with_borrow_mut(|names| names.entry(uid).or_insert_with(look_up).clone())
}

/// Says so in Slurm's words, which pollers match, and returns the exit code.
pub(crate) fn report_unknown_job() -> u8 {
    crate::tool::complain("slurm_load_jobs error", "Invalid job id specified");
    1
}
