//! Large arrays, long histories, long dependencies and many waiting steps cost no more than their size.

use crane_model::api::{JobQuery, StepSelection};
use crane_model::job::JobId;
use crane_model::step::StepId;
use crane_protos::ApiClient;

use crate::harness::{Cluster, assert_has, wait_until};

/// Less than the lines of a large array would take.
const LITTLE_MEMORY: &str = "ulimit -d 40000";

#[test]
fn the_tasks_of_a_large_array_are_listed_without_being_held_in_memory() {
    let cluster = Cluster::start();
    cluster.submit("--hold --array=0-399999", "true");
    let first_and_count = |options| {
        cluster.run(format!("{LITTLE_MEMORY}; squeue -rh -o %i {options} | sed -n '1p;$='"))
    };
    assert_eq!(first_and_count(""), "1_0\n400000");
    assert_eq!(cluster.run(format!("{LITTLE_MEMORY}; cqueue -r -S -m 2 -N -o JobID")), "1_0\n1_1");
}

#[test]
fn the_tasks_of_several_arrays_are_sorted_among_each_other() {
    let cluster = Cluster::start();
    for options in ["--array=0-98:2", "--array=1-99:2", "--array=50,200"] {
        cluster.submit(&format!("--hold {options}"), "true");
    }
    let listed = |sort| cluster.run(format!("squeue -rh -o %K --sort={sort}"));
    let mut tasks = Vec::from_iter((0..100).chain([50, 200]));
    tasks.sort_unstable();
    let lines = |tasks: &[u32]| Vec::from_iter(tasks.iter().map(u32::to_string)).join("\n");
    assert_eq!(listed("K"), lines(&tasks));
    tasks.reverse();
    assert_eq!(listed("-K"), lines(&tasks));
    assert_eq!(
        cluster.run("squeue -rh -o %i --sort=-F | sed -n '1,3p;$p'"),
        "3_50\n3_200\n2_1\n1_98"
    );
    assert_eq!(cluster.run("cqueue -rN -o JobID,State | sed -n 1p"), "1_0    PENDING");
}

#[test]
#[ignore = "takes a minute without optimisation"]
fn the_largest_array_is_cancelled_however_fragmented() {
    let cluster = Cluster::start();
    for filter in ["--me", "--me --state=PENDING"] {
        let array = cluster.submit("--hold --array=0-4000000", "true");
        cluster.run(format!("scancel '{array}_[0-4000000:3]' && scancel {filter}"));
        assert_eq!(cluster.run("squeue -h"), "");
    }
}

#[test]
fn a_long_dependency_shows_what_is_left_and_keeps_it_through_a_crash() {
    let cluster = Cluster::start();
    cluster.submit("--hold --array=1-100", "exit 1");
    let targets = String::from_iter((1..=100).map(|task| format!(":1_{task}")));
    let job = cluster.submit(&format!("--dependency=afternotok{targets}"), "true");
    let left = || cluster.run(format!("squeue -h -j {job} -o %E"));
    cluster.run("scancel 1_[1-97]; scontrol release 1_99");
    let last_two = "afternotok:1_98(unfulfilled),afternotok:1_100(unfulfilled)";
    wait_until("one task to fail", || left() == last_two);

    cluster.kill("cranectld");
    cluster.up();
    cluster.run(format!("scontrol update JobId={job} Comment=rewritten; scancel 1_98"));
    assert_eq!(left(), "afternotok:1_100(unfulfilled)");
    cluster.run("scancel 1_100");
    job.wait_for_state("COMPLETED");
}

#[test]
fn jobs_that_a_pass_skips_keep_their_reasons_and_start_once_they_can() {
    let cluster = Cluster::with(
        "--cpus 4 --set BackfillDepth=5 --set 'Licenses=[{name: seat, quantity: 1}]'",
    );
    let holder = cluster.submit("-L seat", "sleep 600");
    cluster.run("for memory in $(seq 50); do cbatch -L seat --mem=$memory --wrap 'echo $CRANE_JOB_ID >>order'; done");
    assert_eq!(cluster.run("crun echo passed"), "passed");
    assert_eq!(cluster.run("squeue -h -t PD -o %r | uniq -c | xargs"), "50 Licenses");
    cluster.run(format!("ccancel {holder}"));
    cluster.job(51).wait_for_state("COMPLETED");
    assert_eq!(cluster.read("order"), String::from_iter((2..=51).map(|id| format!("{id}\n"))));
}

async fn connect(cluster: &Cluster) -> ApiClient {
    ApiClient::connect(&cluster.dir().join("run/cranectld.sock")).await.unwrap()
}

#[tokio::test]
async fn each_event_of_a_job_with_many_requeues_is_sent_once_or_twice() {
    let cluster = Cluster::start();
    let options = "--requeue-on=exit:9 --max-requeues=30";
    let job = cluster.submit(options, "exit $((CRANE_RESTART_COUNT < 20 ? 9 : 0))");
    job.wait_for_state("COMPLETED");
    assert_has(&cluster.run(format!("crane why {job}")), "20 earlier runs");

    let query = JobQuery { all_runs: true, events: true, ..JobQuery::of(JobId(1)) };
    let mut runs = connect(&cluster).await.query_jobs(&query).await.unwrap().all().await.unwrap();
    let mut history = runs.pop().unwrap().events;
    history.retain(|event| event.run < 20);
    assert_eq!(Vec::from_iter(runs.into_iter().flat_map(|run| run.events)), history);
}

#[tokio::test]
async fn a_waiting_step_hears_nothing_of_the_steps_ahead_of_it() {
    let cluster = Cluster::start();
    let step = "crun -n1 sh -c 'until [ -e go ]; do sleep .05; done'";
    let job = cluster.submit("-n1", &format!("for _ in $(seq 25); do {step} & done; wait"));
    wait_until("every step", || job.steps().len() == 26);
    let query =
        JobQuery { steps: StepSelection::One(StepId::Numbered(24)), ..JobQuery::of(JobId(1)) };
    let mut updates = connect(&cluster).await.watch_job_info(&query).await.unwrap();
    let mut while_waiting = 0;
    while updates.next().await.unwrap().unwrap().steps[0].nodes.is_empty() {
        cluster.write("go", "");
        while_waiting += 1;
    }
    assert!((1..=3).contains(&while_waiting), "{while_waiting}");
    job.wait_for_state("COMPLETED");
}
