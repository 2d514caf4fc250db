//! Turns a query's filters into SQL, and searches the indexes for the jobs that pass them.
//!
//! A time range selects the jobs that ended after its start and were submitted before its end. In
//! the middle of a long history, each condition alone matches half of the table. So every index on
//! finished jobs is ordered by `(column, lifetime_hours, ended_at)`. Among the jobs that lived at
//! most `h` hours, those in the range ended between its start and `h` hours after its end, which is
//! one short stretch of the index for each of the few values of `h`.

use anyhow::Result;
use crane_model::api::JobQuery;
use crane_model::job::JobState;
use jiff::Timestamp;

use super::columns::{self, MICROSECONDS_PER_HOUR, SEVERAL_PARTITIONS};
use super::cursor::Matches;
use super::sql::Connection;
use super::statement::{List, Parameters};
use super::values::Row;

/// Each value costs several index lookups. A longer list is applied only to the decoded records.
const MAX_FILTER_VALUES: usize = 1000;

/// Those of a query's filters that have a column.
pub(super) struct Filters {
    /// In the order in which their indexes are preferred.
    columns: Vec<ColumnFilter>,
    since: Option<Timestamp>,
    until: Option<Timestamp>,
}

#[derive(Clone)]
struct ColumnFilter {
    column: &'static str,
    wanted: List,
    index: Index,
}

/// Which finished jobs a column's index holds.
#[derive(Clone, Copy, PartialEq)]
enum Index {
    All,
    /// Those with a name in the column, so that an unused feature costs nothing to index.
    Named,
    /// The filter also wants jobs that the index lacks.
    Unusable,
}

impl ColumnFilter {
    fn of_names(column: &'static str, names: &[String]) -> Self {
        let wanted = List::of_bytes(names.iter().map(|name| columns::name(name)));
        let index = if names.iter().any(String::is_empty) { Index::Unusable } else { Index::Named };
        Self { column, wanted, index }
    }

    fn of_partitions(names: &[String]) -> Self {
        let names = names.iter().map(String::as_str).chain([SEVERAL_PARTITIONS]);
        let wanted = List::of_bytes(names.map(columns::name));
        Self { column: "partition", wanted, index: Index::All }
    }

    fn of_states(states: &[JobState]) -> Self {
        let codes: Vec<_> = states.iter().map(|state| state.code()).collect();
        Self { column: "state", wanted: List::of_words(&codes), index: Index::All }
    }
}

impl Filters {
    pub(super) fn of(query: &JobQuery) -> Self {
        let JobQuery { users, accounts, qos, partitions, states, .. } = query;
        let is_usable = |values: usize| (1..=MAX_FILTER_VALUES).contains(&values);
        let is_any_state = JobState::ALL.iter().all(|state| states.contains(state));
        let of_users =
            || ColumnFilter { column: "uid", wanted: List::of_integers(users), index: Index::All };
        let columns = [
            is_usable(users.len()).then(of_users),
            is_usable(accounts.len()).then(|| ColumnFilter::of_names("account", accounts)),
            is_usable(qos.len()).then(|| ColumnFilter::of_names("qos", qos)),
            is_usable(partitions.len()).then(|| ColumnFilter::of_partitions(partitions)),
            (is_usable(states.len()) && !is_any_state).then(|| ColumnFilter::of_states(states)),
        ];
        Self {
            columns: columns.into_iter().flatten().collect(),
            since: query.since,
            until: query.until,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.columns.is_empty() && self.since.is_none() && self.until.is_none()
    }

    /// The condition that a job is unfinished or ended no earlier than `since`.
    pub(super) fn not_ended_before(&self, parameters: &mut Parameters) -> String {
        let since = parameters.bind(self.since.unwrap_or(Timestamp::MIN).as_microsecond());
        format!("coalesce(ended_at, {since}) >= {since}")
    }

    /// The condition that a job passes every filter but `since`.
    pub(super) fn condition(&self, parameters: &mut Parameters) -> String {
        self.condition_without("", parameters)
    }

    fn condition_without(&self, column: &str, parameters: &mut Parameters) -> String {
        let mut conditions = vec!["TRUE".to_owned()];
        for filter in self.columns.iter().filter(|filter| filter.column != column) {
            conditions.push(parameters.is_in(filter.column, &filter.wanted));
        }
        if let Some(until) = self.until {
            conditions.push(format!("submitted_at <= {}", parameters.bind(until.as_microsecond())));
        }
        conditions.join(" AND ")
    }

    /// Finds the id of every job that has a run, finished or not, whose columns pass the filters.
    pub(super) fn search(&self, connection: &mut Connection, last_job: u64) -> Result<Matches> {
        let mut parameters = Parameters::new(connection);
        let sql = format!(
            "SELECT id FROM {} WHERE ended_at IS NULL AND {} UNION ALL {}",
            unfinished_jobs(connection),
            self.condition(&mut parameters),
            self.finished_jobs(connection, &mut parameters),
        );
        let mut matches = Matches::new(last_job);
        let take = |row: Row<'_>| row.get(0).map(|id| matches.insert(id));
        connection.each(&sql, parameters.values, take)?;
        Ok(matches)
    }

    /// A query for the ids of the finished jobs that pass. One filter's index drives it, and the other
    /// filters are checked against columns. A time range alone uses the index on state.
    fn finished_jobs(&self, connection: &Connection, parameters: &mut Parameters) -> String {
        let usable = self.columns.iter().find(|filter| filter.index != Index::Unusable);
        let ColumnFilter { column, wanted, index } =
            usable.cloned().unwrap_or_else(|| ColumnFilter::of_states(JobState::ALL));
        let lifetimes = List::of_integers(&columns::lifetime_classes().collect::<Vec<_>>());
        let (wanted, lifetimes) = (parameters.rows(&wanted), parameters.rows(&lifetimes));
        let since = parameters.bind(self.since.unwrap_or(Timestamp::MIN).as_microsecond());
        let until = parameters.bind(self.until.unwrap_or(Timestamp::MAX).as_microsecond());
        let mut in_index = format!(
            "{column} = wanted.value AND lifetime_hours = lifetime.value AND ended_at IS NOT NULL \
             AND ended_at BETWEEN {since} AND {until} + lifetime.value * {MICROSECONDS_PER_HOUR} \
             AND submitted_at <= {until}"
        );
        if index == Index::Named {
            in_index += &format!(" AND length({column}) > 0");
        }
        // Both forms force a nested loop with one index range for each value and lifetime.
        let jobs = connection.pick(
            format!("jobs INDEXED BY finished_by_{column} ON {in_index}"),
            format!("LATERAL (SELECT * FROM jobs WHERE {in_index} OFFSET 0) AS jobs"),
        );
        format!(
            "SELECT id FROM ({wanted}) AS wanted CROSS JOIN ({lifetimes}) AS lifetime \
             CROSS JOIN {jobs} WHERE {}",
            self.condition_without(column, parameters)
        )
    }
}

/// The `jobs` table, for a query that has the condition `ended_at IS NULL`.
pub(super) fn unfinished_jobs(connection: &Connection) -> &'static str {
    connection.pick("jobs INDEXED BY unfinished_jobs", "jobs")
}
