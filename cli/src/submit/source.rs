//! Applies options to a request, from a script, the environment or the command line.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};

use clap::ArgMatches;
use crane_model::{Invalid, Printable};

use super::Request;
use super::given::Given;
use super::options::{self, Opt};
use crate::base::dialect::Dialect;
use crate::base::invocation::Invocation;
use crate::base::tool::Tool;
use crate::base::usage::UsageError;
use crate::slurm::compat_options;

const MEMORY_OPTIONS: [&str; 3] = ["mem", "mem-per-cpu", "mem-per-gpu"];

/// Applies the variables and then the command line, which outranks them.
pub(crate) fn apply_call(
    &Invocation { tool, dialect, .. }: &Invocation,
    matches: &ArgMatches,
    request: &mut Request,
) -> Result<(), UsageError> {
    if dialect == Dialect::Slurm {
        Source::new(tool, dialect).apply_variables(request)?;
    }
    Source::new(tool, dialect).apply(matches, None, request)
}

/// The variables that give an option's default under the tool's `s` name. The first that is set counts.
///
/// `names` has those of all three tools, and `*` for a prefix stands for each one's own.
pub(crate) fn variables(names: &str, tool: Tool) -> impl Iterator<Item = String> {
    let prefixes: &[&str] = match tool {
        Tool::Batch => &["SBATCH_"],
        Tool::Alloc => &["SALLOC_"],
        _ => &["SLURM_", "SRUN_"],
    };
    let names = names.split_whitespace().map(|name| name.replace("*_", prefixes[0]));
    names.filter(move |name| prefixes.iter().any(|prefix| name.starts_with(prefix)))
}

/// One place that options come from. They are applied in the order given.
pub(super) struct Source {
    tool: Tool,
    dialect: Dialect,
    seen: BTreeSet<&'static str>,
}

impl Source {
    pub(super) fn new(tool: Tool, dialect: Dialect) -> Self {
        Self { tool, dialect, seen: BTreeSet::new() }
    }

    /// `directive` is the place in the script, and `None` for the command line.
    pub(super) fn apply(
        &mut self,
        matches: &ArgMatches,
        directive: Option<String>,
        request: &mut Request,
    ) -> Result<(), UsageError> {
        for (option, value) in compat_options::given(matches, self.tool) {
            request.notices.extend(option.judge(value)?);
            option.told_as.into_iter().for_each(|name| request.tell(name, value));
        }
        let mut uses: Vec<(usize, &Opt, &OsString)> = Vec::new();
        for option in options::of(self.tool) {
            let places = matches.indices_of(option.name()).into_iter().flatten();
            let values = matches.get_many(option.name()).into_iter().flatten();
            uses.extend(places.zip(values).map(|(place, value)| (place, option, value)));
        }
        uses.sort_by_key(|(place, ..)| *place);
        for (_, option, value) in uses {
            self.apply_one(option, value, directive.clone(), request)?;
        }
        Ok(())
    }

    fn apply_variables(&mut self, request: &mut Request) -> Result<(), UsageError> {
        let tool = self.tool;
        let located = |name: &str, UsageError(why)| UsageError(format!("${name}: {why}"));
        if first_set("SLURM_HOSTFILE", tool).is_some_and(|(_, file)| !file.is_empty()) {
            let why = "placing each rank is not supported (unset it, and use --nodefile)";
            return Err(located("SLURM_HOSTFILE", UsageError(why.to_owned())));
        }
        for option in compat_options::of(tool) {
            let Some((name, value)) = first_set(option.variables, tool) else { continue };
            request.notices.extend(option.judge(&value).map_err(|why| located(&name, why))?);
        }
        for option in options::of(tool) {
            let Some((name, value)) = first_set(option.variables, tool) else { continue };
            let Some(value) = option.read_variable(&value) else { continue };
            self.apply_one(option, value, Some(format!("${name}")), request)
                .map_err(|why| located(&name, why))?;
        }
        Ok(())
    }

    fn apply_one(
        &mut self,
        option: &Opt,
        bytes: &OsStr,
        place: Option<String>,
        request: &mut Request,
    ) -> Result<(), UsageError> {
        let name = option.name();
        let given = Given { bytes, dialect: self.dialect, is_first: !self.seen.contains(&name) };
        (option.apply)(request, given)
            .map_err(|Invalid(why)| UsageError(locate(&why, name, bytes)))?;
        self.seen.insert(name);
        request.places.remove(name);
        request.places.extend(place.map(|place| (name, place)));

        let mut sizes = MEMORY_OPTIONS.iter().filter(|name| self.seen.contains(*name));
        match sizes.next().zip(sizes.next()) {
            Some((one, other)) => {
                Err(UsageError(format!("--{one} and --{other} cannot both be given")))
            }
            None => Ok(()),
        }
    }
}

fn first_set(names: &str, tool: Tool) -> Option<(String, OsString)> {
    let mut set = variables(names, tool).filter_map(|name| Some((std::env::var_os(&name)?, name)));
    set.next()
        .filter(|(value, name)| !describes_job(name, value))
        .map(|(value, name)| (name, value))
}

/// Whether the variable is still as Crane set it, which its `CRANE_` twin shows. A step inherits
/// from its job in any case, and only as far as its own options leave room.
fn describes_job(name: &str, value: &OsStr) -> bool {
    let twin = match name.strip_prefix("SLURM_") {
        Some("NPROCS") => "NTASKS",
        Some("NNODES") => "JOB_NUM_NODES",
        Some(same) => same,
        None => return false,
    };
    // This twin is the total alone, where Slurm's may start with a type.
    let count =
        value.to_str().and_then(|value| value.rsplit(':').next()).filter(|_| twin == "GPUS");
    std::env::var_os(format!("CRANE_{twin}"))
        .is_some_and(|twin| twin == count.map_or(value, OsStr::new))
}

/// Puts the option between what is wrong and the advice in brackets.
fn locate(why: &str, name: &str, value: &OsStr) -> String {
    let (fault, advice) =
        why.rfind(" (").filter(|_| why.ends_with(')')).map_or((why, ""), |at| why.split_at(at));
    format!("{fault} in --{name}={}{advice}", Printable(value))
}
