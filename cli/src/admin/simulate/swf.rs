//! The Standard Workload Format: one job a line, as numbers in columns, with -1 for unknown.

use std::io::Read;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use crane_ctld::Arrival;
use crane_model::job::TimeLimit;
use crane_model::text::Printable;

use super::lines::{lines, open};

// Columns, counted from 1 as the format does.
const SUBMITTED: usize = 2;
const RUN_TIME: usize = 4;
const ALLOCATED_CPUS: usize = 5;
const REQUESTED_CPUS: usize = 8;
const REQUESTED_TIME: usize = 9;
const USER: usize = 12;

pub(super) struct Log {
    /// In the order of submission.
    pub arrivals: Vec<Arrival>,
    /// Rows with no run time, no processors or no submission time.
    pub skipped: usize,
}

pub(super) fn read(path: &Path) -> anyhow::Result<Log> {
    parse(open(path).with_context(|| format!("cannot read {}", Printable(path)))?, path)
}

fn parse(source: impl Read, path: &Path) -> anyhow::Result<Log> {
    let mut log = Log { arrivals: Vec::new(), skipped: 0 };
    for (line, number) in lines(source).zip(1_u64..) {
        let line = line.with_context(|| format!("cannot read {}:{number}", Printable(path)))?;
        let line = String::from_utf8_lossy(&line);
        let row = line.trim_start_matches('\u{feff}').split(';').next().unwrap_or_default().trim();
        if !row.is_empty() {
            match arrival(row).with_context(|| format!("{}:{number}", Printable(path)))? {
                Some(arrival) => log.arrivals.push(arrival),
                None => log.skipped += 1,
            }
        }
    }
    log.arrivals.sort_by_key(|arrival| arrival.submitted);
    Ok(log)
}

fn arrival(row: &str) -> anyhow::Result<Option<Arrival>> {
    let columns: Vec<&str> = row.split_whitespace().collect();
    ensure!(
        columns.len() >= USER,
        "a job needs at least {USER} columns separated by spaces, and this row has {}",
        columns.len()
    );
    let known = |column: usize| match columns[column - 1].parse::<f64>() {
        Ok(value) if value < 0.0 => Ok(None),
        Ok(value) if value <= u32::MAX.into() => Ok(Some(value.ceil() as u32)),
        _ => bail!(
            "column {column} is {:?}, which is not a number up to {}",
            columns[column - 1],
            u32::MAX
        ),
    };
    let positive = |column: usize| known(column).map(|value| value.filter(|value| *value > 0));
    let cpus = positive(ALLOCATED_CPUS)?.or(positive(REQUESTED_CPUS)?);
    let (Some(submitted), Some(run_time), Some(cpus)) =
        (known(SUBMITTED)?, positive(RUN_TIME)?, cpus)
    else {
        return Ok(None);
    };
    // A job without a requested time gets its run time as its limit.
    let limit = positive(REQUESTED_TIME)?.unwrap_or(run_time);
    Ok(Some(Arrival {
        submitted: Duration::from_secs(submitted.into()),
        run_time: Duration::from_secs(run_time.min(limit).into()),
        limit: TimeLimit::Seconds(limit),
        cpus,
        user: known(USER)?.unwrap_or(0),
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzzing_gives_jobs_that_can_be_replayed() {
        let number =
            r"(<N>|[1-9]|[1-9]|[1-9]|[1-9]|[1-9]|[1-9]|-1|[0-9]\.[0-9]|1e<N>|(nan|-inf|-0))";
        let grammar = format!("(; note\n|({number}[ \t]){{11,13}}{number}(\r|\r?\n)){{1,3}}");
        crane_fuzz::check(500, crane_fuzz::bytes(&grammar), |text| {
            let Ok(Log { arrivals, .. }) = parse(&text[..], "log".as_ref()) else { return };
            assert!(arrivals.is_sorted_by_key(|arrival| arrival.submitted));
            for Arrival { run_time, limit, cpus, .. } in arrivals {
                assert!(cpus > 0 && !run_time.is_zero() && Some(run_time) <= limit.duration());
            }
        });
    }
}
