//! Holding, releasing and cancelling jobs, and sharing nodes between them.

use crate::checks::{UNTIL_GO, assert_refused, assert_says, json, sorted};
use crate::harness::Cluster;

const SMALL_NODE: &str = "--set 'Nodes=[{name: n1, cpu: 4, memory: 1000M}]'";

#[test]
fn a_held_job_lets_others_pass_and_runs_when_released() {
    let cluster = Cluster::start();
    let held = cluster.submit("--hold -c4", "echo ran");
    assert_eq!(cluster.submit("-c4", "true").result(), "COMPLETED 0:0");
    assert_eq!([held.field("state"), held.field("reason")], ["PENDING", "JobHeldUser"]);
    cluster.run(format!("ccontrol release {held}"));
    assert_eq!(held.result(), "COMPLETED 0:0");
    assert_eq!(held.output(), "ran\n");
}

#[test]
fn a_queued_job_can_be_held_and_a_running_one_cannot() {
    let cluster = Cluster::start();
    cluster.submit("-c4", UNTIL_GO).wait_for_state("RUNNING");
    let queued = [cluster.submit("", "true"), cluster.submit("", "true")];
    cluster.run("ccontrol hold 2,3");
    assert_refused(&cluster, "ccontrol hold 1", &["job 1 is RUNNING"]);
    assert_refused(&cluster, "ccontrol release 99", &["no job 99"]);
    cluster.write("go", "");
    assert_eq!(cluster.submit("-c4", "true").result(), "COMPLETED 0:0");
    assert_eq!(cluster.run("cqueue -N -o %R"), "JobHeldUser\nJobHeldUser");
    cluster.run("ccontrol release JobId=2 3");
    assert_eq!(queued.map(|job| job.result()), ["COMPLETED 0:0"; 2]);
}

#[test]
fn ccancel_ends_running_and_queued_jobs_by_id() {
    let cluster = Cluster::start();
    let running = cluster.submit("-c4", UNTIL_GO);
    running.wait_for_state("RUNNING");
    let (queued, spared) = (cluster.submit("", "touch ran"), cluster.submit("", "true"));
    cluster.run("ccancel 2,1");
    assert_says(&running.result(), &["CANCELLED"]);
    assert_eq!([queued.result(), spared.result()], ["CANCELLED 0:0", "COMPLETED 0:0"]);
    assert!(!cluster.path("ran").exists());
}

#[test]
fn ccancel_never_starts_a_job_that_it_is_about_to_cancel() {
    let cluster = Cluster::start();
    cluster.submit("-c4", UNTIL_GO).wait_for_state("RUNNING");
    cluster.run("for _ in $(seq 20); do cbatch -c4 --wrap true; done; ccancel $(seq 21)");
    assert_eq!(cluster.run("cacct -X -N -o Start | grep -c Unknown"), "20");
}

#[test]
fn ccancel_ends_only_the_jobs_that_pass_every_filter() {
    let cluster = Cluster::with(
        "--cpus 4 --set 'Partitions=[{name: main, nodes: n1}, {name: other, nodes: n1}]'",
    );
    for options in ["-H -J a", "-H -J a -p other", "-H -J b", "-H -J c"] {
        cluster.submit(options, "true");
    }
    cluster.submit("-J b", UNTIL_GO).wait_for_state("RUNNING");
    for (arguments, left) in [
        ("--name=a --partition=other", "1 3 4 5"),
        ("--name=b --states=pending", "1 4 5"),
        ("--name=c 1 4", "1 5"),
        ("--user=54321", "1 5"),
        ("--me -t PD", "5"),
    ] {
        cluster.run(format!("ccancel {arguments}"));
        assert_eq!(sorted(&cluster.run("cqueue -N -o %j")).join(" "), left, "{arguments}");
    }
}

#[test]
fn ccancel_says_when_there_was_nothing_to_cancel() {
    let cluster = Cluster::start();
    cluster.run("cbatch --wait --wrap true; cbatch --hold --wrap true");
    for (arguments, notice) in [("1", "job 1 has already ended"), ("--name=typo", "no job matches")]
    {
        let ran = cluster.attempt(format!("ccancel {arguments}"));
        assert_eq!(ran.code, 0);
        assert_says(&ran.err, &[notice]);
    }
    assert_refused(&cluster, "ccancel", &["name a job"]);
    assert_refused(&cluster, "ccancel 2 x", &["\"x\""]);
    assert_eq!(cluster.job(2).field("state"), "PENDING");
    assert_refused(&cluster, "ccancel 99 2", &["no job 99"]);
    assert_eq!(cluster.job(2).field("state"), "CANCELLED");
}

#[test]
fn a_job_waits_until_its_memory_is_free() {
    let cluster = Cluster::with(SMALL_NODE);
    cluster.submit("--mem=900M", &format!("{UNTIL_GO}; touch finished")).wait_for_state("RUNNING");
    let second = cluster.submit("--mem=200M", "test -e finished");
    assert_eq!(second.field("reason"), "Resources");
    cluster.write("go", "");
    assert_eq!(second.result(), "COMPLETED 0:0");
    let node = &json(&cluster, "ccontrol --json show node n1")[0];
    assert_eq!([&node["allocated_cpus"], &node["allocated_memory_mib"]], [0, 0]);
}

#[test]
fn memory_may_be_asked_for_by_cpu_by_node_or_whole() {
    let cluster = Cluster::with(SMALL_NODE);
    for (options, memory) in [("-c2 --mem-per-cpu=300", 600), ("--mem=64mb", 64), ("--mem=0", 1000)]
    {
        let job = cluster.submit(options, "true");
        assert_eq!(job.result(), "COMPLETED 0:0");
        assert_eq!(job.show()["memory_mib"], memory, "{options}");
    }
}

#[test]
fn a_job_that_cancels_itself_among_others_cancels_them_all() {
    let cluster = Cluster::with("--cpus 8 --set KillWait=0");
    cluster.submit(
        "--array=0-5",
        "[ $CRANE_ARRAY_TASK_ID = 0 ] && await go && scancel $SLURM_ARRAY_JOB_ID; sleep 600",
    );
    cluster.write("go", "\n");
    crate::checks::wait_for_rows(&cluster, "cacct -XNP -o State", &["CANCELLED"; 6]);

    let first = cluster.submit("-J group", "await again; scancel --name group; sleep 600");
    let others = [(); 3].map(|()| cluster.submit("-J group", "exec sleep 600"));
    cluster.write("again", "\n");
    others.iter().chain([&first]).for_each(|job| job.wait_for_state("CANCELLED"));
}

#[test]
fn a_suspended_job_cannot_be_sent_sigcont() {
    let cluster = Cluster::start();
    let job = cluster.submit("", "exec recorder script");
    cluster.wait_until_ready(&["script"]);
    cluster.run(format!("ccontrol suspend {job}"));
    assert!(cluster.refuse(format!("ccancel -s CONT --full {job}")).contains("ccontrol resume"));
}

#[test]
fn a_step_of_a_suspended_job_says_what_it_waits_for() {
    let cluster = Cluster::start();
    cluster.submit("", "echo >ready; await go");
    cluster.wait_for_file("ready");
    cluster.run("ccontrol suspend 1");
    let crun = cluster.spawn("crun --jobid=1 true");
    crate::checks::wait_for_text(&cluster, "background.out", "because job 1 is suspended");
    cluster.run("ccontrol resume 1");
    assert_eq!(crun.exit_code(), 0);
}
