//! A listing has exactly the jobs that its filters select, whichever index serves it.

use std::time::Duration;

use crane_ctld::testing::store::{Cursor, Store};
use crane_model::api::JobQuery;
use crane_model::job::{ArraySlice, EndReason, Job, JobId, JobState, TaskSet};
use jiff::Timestamp;

use crate::fixture::{Fixture, commit_jobs, fill, list};
use crate::records::{DAY, HOUR, at, ended, longest_name, pending, started};

on_both![
    a_listing_comes_in_pages_with_each_job_once,
    every_combination_of_filters_selects_what_a_full_scan_would,
    names_may_be_long_or_hold_any_character,
    a_job_is_found_by_its_latest_state_and_partition,
    a_listing_goes_on_to_jobs_that_were_created_while_it_was_read,
    a_job_may_have_more_runs_than_fit_on_a_page,
];

fn ids(jobs: &[Job]) -> Vec<u64> {
    jobs.iter().map(|job| job.id.0).collect()
}

fn history() -> JobQuery {
    JobQuery { history: true, ..JobQuery::default() }
}

fn names(names: &[&str]) -> Vec<String> {
    names.iter().map(|name| (*name).to_owned()).collect()
}

fn a_listing_comes_in_pages_with_each_job_once(fixture: &Fixture) {
    let mut store = fixture.take_over();
    (0..3).for_each(|_| drop(fill(&mut store, 200)));
    let found = store.history().last_runs((1..=600).map(JobId).collect()).unwrap();
    assert_eq!(ids(&found), Vec::from_iter(1..=600));
    let page = store.history().page(&JobQuery::default(), None).unwrap();
    assert_eq!((page.jobs.len(), page.next), (256, Some(Cursor::after(JobId(256), 0))));
}

/// The runs of one job. Each property cycles with a different period, so that they mix.
fn varied_runs(id: u64) -> Vec<Job> {
    fn pick<T: Copy>(id: u64, choices: &[T]) -> T {
        choices[id as usize % choices.len()]
    }
    // Ids are not in order of submission: an array's task gets its id when it starts.
    let mut job = pending(id, (id * 37 % 240).cast_signed() * HOUR);
    job.owner.uid = pick(id, &[7, u32::MAX]);
    job.spec.account = pick(id, &["", "physics", "biology"]).to_owned();
    job.spec.qos = pick(id, &["", "high", "low", "", "high"]).to_owned();
    job.spec.partition = pick(id / 2, &["cpu", "gpu", "cpu,gpu", "cpu", "gpu,big"]).to_owned();
    job.array = (id > 300).then(|| ArraySlice { job: JobId(301), tasks: TaskSet::one(id as u32) });
    // The wall clock may be set back while a job runs.
    let lifetime = pick(id / 3, &[0, 60, HOUR, HOUR + 1, 4 * HOUR, 3 * DAY, 400 * DAY, -2 * HOUR]);
    let second_run = Job { restarts: 1, ..job.clone() };
    let requeued = ended(started(job.clone()), EndReason::Requeued, lifetime);
    match id % 7 {
        0 => vec![job],
        1 => vec![started(job)],
        2 => vec![ended(job, EndReason::Cancelled, lifetime)],
        3 => vec![requeued, second_run],
        4 => vec![requeued, ended(started(second_run), EndReason::TimeLimit, lifetime + DAY)],
        _ => vec![ended(started(job), EndReason::Exited, lifetime)],
    }
}

fn full_scan(runs: &[Job], query: &JobQuery) -> Vec<(JobId, u32)> {
    let selected = runs.iter().enumerate().filter(|(index, job)| {
        let is_last = runs.get(index + 1).is_none_or(|next| next.id != job.id);
        let is_in_time = job.outcome().is_none_or(|outcome| {
            query.history && query.since.is_none_or(|since| outcome.at >= since)
        });
        let is_named = query.ids.iter().any(|id| [job.id, job.array_job_id()].contains(id));
        (query.all_runs || is_last)
            && is_in_time
            && (query.ids.is_empty() || is_named)
            && query.admits(job)
    });
    selected.map(|(_, job)| (job.id, job.restarts)).collect()
}

fn every_combination_of_filters_selects_what_a_full_scan_would(fixture: &Fixture) {
    let (mut store, runs) = (fixture.take_over(), Vec::from_iter((1..=640).flat_map(varied_runs)));
    commit_jobs(&mut store, runs.clone());
    let filters = [
        history(),
        JobQuery { users: vec![u32::MAX], ..history() },
        JobQuery { users: vec![7, 7, 8], accounts: names(&["physics"]), ..history() },
        JobQuery { users: (0..5000).collect(), ..history() },
        JobQuery { accounts: names(&["physics", "biology"]), ..history() },
        JobQuery { accounts: names(&["", "biology"]), ..history() },
        JobQuery { accounts: names(&[""]), qos: names(&["high"]), ..history() },
        JobQuery { partitions: names(&["gpu"]), ..history() },
        JobQuery { partitions: names(&["cpu"]), states: vec![JobState::Cancelled], ..history() },
        JobQuery { states: vec![JobState::Requeued, JobState::Pending], ..history() },
        JobQuery { states: JobState::ALL.to_vec(), ..history() },
        JobQuery { ids: vec![JobId(301), JobId(5)], qos: names(&["low"]), ..history() },
    ];
    let ranges = [
        (None, None),
        (Some(at(4 * DAY)), Some(at(5 * DAY))),
        (Some(at(9 * DAY)), None),
        (None, Some(at(2 * DAY))),
        (Some(at(6 * DAY)), Some(at(5 * DAY))),
        (Some(Timestamp::MIN), Some(Timestamp::MAX)),
    ];
    for filter in filters {
        let mut selected = 0;
        for (since, until) in ranges {
            for (history, all_runs) in [(true, true), (true, false), (false, false)] {
                let query = JobQuery { since, until, history, all_runs, ..filter.clone() };
                let listed = list(&store, &query).into_iter().map(|job| (job.id, job.restarts));
                let expected = full_scan(&runs, &query);
                assert_eq!(listed.collect::<Vec<_>>(), expected, "{query:?}");
                selected += expected.len();
            }
        }
        assert!(selected > 0, "{filter:?}");
    }
}

fn names_may_be_long_or_hold_any_character(fixture: &Fixture) {
    let (mut store, longest) = (fixture.take_over(), longest_name());
    // The second differs from the first only after the part that is indexed, and the third is cut
    // in the middle of a character.
    let all = [&longest, &longest[..4000], &"€".repeat(100), "a\0b", "a\0c", "a", "'\"\\?1$1"];
    let jobs = (1..).zip(all).flat_map(|(number, name)| {
        let named = |id| {
            let mut job = pending(id, 0);
            let spec = &mut job.spec;
            [spec.account, spec.qos, spec.partition] = [name; 3].map(str::to_owned);
            job
        };
        [named(number), ended(named(number + 100), EndReason::Cancelled, 1)]
    });
    commit_jobs(&mut store, jobs);
    for (number, name) in (1..).zip(all) {
        for query in [
            JobQuery { accounts: names(&[name]), ..history() },
            JobQuery { qos: names(&[name]), ..history() },
            JobQuery { partitions: names(&[name]), ..history() },
        ] {
            assert_eq!(ids(&list(&store, &query)), [number, number + 100], "{query:?}");
        }
    }
}

fn a_job_is_found_by_its_latest_state_and_partition(fixture: &Fixture) {
    let (mut store, mut job) = (fixture.take_over(), pending(1, 0));
    job.spec.partition = "cpu,gpu".to_owned();
    let running = started(job.clone());
    let completed = ended(running.clone(), EndReason::Exited, 1);
    let requeued = ended(running.clone(), EndReason::Requeued, DAY);
    let versions = [job, running, completed, requeued];
    for version in &versions {
        commit_jobs(&mut store, [version.clone()]);
        for state in versions.iter().map(Job::state) {
            let found = list(&store, &JobQuery { states: vec![state], ..history() });
            assert_eq!(found.len(), usize::from(state == version.state()), "{state}");
        }
        let found_in = |name| list(&store, &JobQuery { partitions: names(&[name]), ..history() });
        let in_cpu = usize::from(version.run().is_none());
        assert_eq!([found_in("cpu").len(), found_in("gpu").len()], [in_cpu, 1]);
    }
}

fn a_listing_goes_on_to_jobs_that_were_created_while_it_was_read(fixture: &Fixture) {
    let mut store = fixture.take_over();
    commit_jobs(&mut store, (1..=300).map(|id| pending(id, 0)));
    let (query, reader) = (JobQuery { users: vec![7], ..history() }, store.history());
    let mut page = reader.page(&query, None).unwrap();
    commit_jobs(&mut store, [ended(pending(300, 0), EndReason::Cancelled, 1), pending(301, 0)]);
    let mut listed = page.jobs;
    while page.next.is_some() {
        page = reader.page(&query, page.next).unwrap();
        listed.append(&mut page.jobs);
    }
    let listed: Vec<Job> = listed.into_iter().map(|(job, ..)| job).collect();
    assert_eq!((ids(&listed), listed[299].state()), (Vec::from_iter(1..=301), JobState::Cancelled));
}

fn a_job_may_have_more_runs_than_fit_on_a_page(fixture: &Fixture) {
    let mut store = fixture.take_over();
    let run = |restarts| ended(Job { restarts, ..pending(1, 0) }, EndReason::Requeued, 1);
    let runs: Vec<Job> = (0..512).map(run).chain([pending(2, 0)]).collect();
    commit_jobs(&mut store, runs.clone());
    assert_eq!(list(&store, &JobQuery { users: vec![7], all_runs: true, ..history() }), runs);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn lookups_are_answered_while_listings_hold_all_of_their_connections() {
    let fixture = Fixture::postgresql();
    let (mut store, server) = (fixture.take_over(), fixture.server.as_ref().unwrap());
    let (_, submissions) = fill(&mut store, 1);
    let (reader, query) = (store.history(), JobQuery { events: true, ..history() });
    std::thread::scope(|scope| {
        let mut blocker = fixture.location().connect().unwrap();
        blocker.script("SET idle_in_transaction_session_timeout = '60s'").unwrap();
        blocker.script("BEGIN; LOCK TABLE events").unwrap();
        let listings: Vec<_> = (0..12).map(|_| scope.spawn(|| reader.page(&query, None))).collect();
        let blocked = || server.ask("SELECT count(*) FROM pg_locks WHERE NOT granted");
        while blocked() != "8" {
            assert!(!listings.iter().any(|listing| listing.is_finished()));
            std::thread::sleep(Duration::from_millis(20));
        }
        assert_eq!(reader.submitted(submissions[0].key).unwrap(), Some(submissions[0].step));
        assert_eq!(ids(&reader.last_runs(vec![JobId(1)]).unwrap()), [1]);
        assert_eq!(blocked(), "8");
        blocker.script("ROLLBACK").unwrap();
    });
}
