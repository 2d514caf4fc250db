//! Changing what was submitted, with `update JobId=`.

use crate::checks::assert_refused;
use crate::harness::Cluster;

const TWO_PARTITIONS: &str = "--nodes 2 --cpus 1 \
    --set 'Partitions=[{name: main, nodes: n1}, {name: short, nodes: n2, MaxTime: 30}]'";

#[test]
fn a_queued_job_starts_in_the_partition_that_it_is_moved_to() {
    let cluster = Cluster::with(TWO_PARTITIONS);
    cluster.submit("", "sleep 600").wait_for_state("RUNNING");
    let job = cluster.submit("--time=1h", "echo $CRANE_NODENAME $CRANE_JOB_NAME");
    job.wait_for_reason("Resources");
    let line = format!("ccontrol update JobId={job} Name=moved Partition=short");
    assert_refused(&cluster, &line, &["MaxTime"]);
    assert_ne!(job.field("name"), "moved");
    cluster.run(format!("{line} TimeLimit=10"));
    assert_eq!(job.result(), "COMPLETED 0:0");
    assert_eq!(job.output(), "n2 moved\n");
}

#[test]
fn a_new_name_outlives_the_controller_and_frees_a_singleton() {
    let cluster = Cluster::start();
    let first = cluster.submit("-J turn", "sleep 600");
    let second = cluster.submit("-J turn -d singleton", "true");
    second.wait_for_reason("Dependency");
    first.update("Name=other Comment='a b'");
    assert_eq!(second.result(), "COMPLETED 0:0");
    cluster.kill("cranectld");
    cluster.up();
    assert_eq!([first.field("name"), first.field("comment")], ["other", "a b"]);
}

#[test]
fn an_array_is_moved_and_throttled_around_the_tasks_that_run() {
    let cluster = Cluster::with(TWO_PARTITIONS);
    let array = cluster.submit("--time=10 --array=0-2%1", "sleep 600");
    cluster.job(format!("{array}_0")).wait_for_state("RUNNING");
    array.update("Partition=short ArrayTaskThrottle=2");
    cluster.job(format!("{array}_1")).wait_for_state("RUNNING");
    let listed = cluster.run("squeue -h -S i -o '%i %P %t'");
    assert_eq!(listed, "1_0 main R\n1_1 short R\n1_2 short PD");
}

#[test]
fn an_id_below_the_first_is_unknown() {
    let cluster = Cluster::with("--cpus 1 --set FirstJobId=100");
    for line in ["ccontrol hold 5", "ccontrol update JobId=5 Name=x", "crun --jobid=5 true"] {
        assert_refused(&cluster, line, &["there is no job 5"]);
    }
}
