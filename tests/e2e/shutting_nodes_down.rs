//! An orderly shutdown of a node, which sends SIGTERM to the supervisors and the tasks.

use crane_process::Process;
use nix::sys::signal::Signal;

use crate::checks::assert_says;
use crate::harness::{Cluster, Job, wait_until};

/// The first run waits as `wait` says, and later runs exit at once.
fn submit<'a>(cluster: &'a Cluster, options: &str, wait: &str) -> Job<'a> {
    cluster.submit(options, &format!("[ $CRANE_RESTART_COUNT = 0 ] || exit 0\n{wait}"))
}

const SLEEP: &str = "echo $$ >task; echo $PPID >supervisor; exec sleep 600";

fn terminate(process: Process) {
    process.signal(Signal::SIGTERM as i32);
}

#[track_caller]
fn assert_requeued_once(job: &Job<'_>) {
    assert_eq!(job.result(), "COMPLETED 0:0");
    assert_eq!(job.runs(), ["REQUEUED NodeDown", "COMPLETED None"]);
}

#[test]
fn a_job_whose_supervisor_is_terminated_is_requeued_or_ends_as_a_node_failure() {
    let cluster = Cluster::start();
    let job = submit(&cluster, "", SLEEP);
    terminate(cluster.process("supervisor"));
    assert_requeued_once(&job);
    assert_says(&job.output(), &["DUE TO NODE FAILURE"]);

    let job = submit(&cluster, "--no-requeue", "echo $PPID >second; exec sleep 600");
    terminate(cluster.process("second"));
    assert_eq!(job.result(), "NODE_FAIL 0:15");
    assert_eq!(job.field("detail"), "the supervisor on n1 got SIGTERM, as at a shutdown");
    assert_eq!(cluster.node_state("n1"), "idle");
}

#[test]
fn a_job_is_requeued_although_its_task_dies_before_its_supervisor_is_signalled() {
    let cluster = Cluster::start();
    let job = submit(&cluster, "", SLEEP);
    let [task, supervisor] = ["task", "supervisor"].map(|name| cluster.process(name));
    terminate(task);
    wait_until("the task to die", || !task.is_alive());
    terminate(supervisor);
    assert_requeued_once(&job);
}

#[test]
fn a_job_that_saves_and_exits_with_0_at_a_shutdown_is_requeued() {
    let cluster = Cluster::start();
    let wait = "trap 'exit 0' TERM; echo $$ >task; echo $PPID >supervisor; sleep 600 & wait";
    let job = submit(&cluster, "", wait);
    let [task, supervisor] = ["task", "supervisor"].map(|name| cluster.process(name));
    cluster.kill("craned-n1");
    [task, supervisor].into_iter().for_each(terminate);
    wait_until("the supervisor to exit", || !supervisor.is_alive());
    cluster.up();
    assert_requeued_once(&job);
}

#[test]
fn a_script_that_ends_because_its_steps_node_shut_down_is_requeued() {
    let cluster = Cluster::with("--nodes 2 --cpus 1");
    let job = submit(&cluster, "-N2", &format!("crun -N1 -w n2 bash -c '{SLEEP}'; echo >done"));
    let supervisor = cluster.process("supervisor");
    cluster.kill("craned-n2");
    terminate(supervisor);
    job.wait_for_state("COMPLETING");
    cluster.up();
    assert_requeued_once(&job);
}

#[test]
fn sigterm_to_a_task_alone_is_the_jobs_own_failure() {
    let cluster = Cluster::start();
    assert_eq!(cluster.submit("", "kill $$").result(), "FAILED 0:15");
}

#[test]
fn a_job_that_signals_its_own_supervisor_drains_no_node_and_is_not_requeued_for_ever() {
    let cluster = Cluster::start();
    let job = cluster.submit("", "kill $PPID; exec sleep 600");
    assert_eq!((job.result().as_str(), job.runs().len()), ("CANCELLED 0:15", 1));

    // The supervisor is stopped until the sender has gone, so it cannot tell who that was.
    let untraceable = "kill -STOP $PPID; bash -c \"kill $PPID\"; kill -CONT $PPID; exec sleep 600";
    let job = cluster.submit("--max-requeues=2", untraceable);
    job.wait_for_reason("JobHoldMaxRequeue");
    assert_eq!(cluster.node_state("n1"), "idle");
}
