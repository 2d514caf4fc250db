//! A blocked job reserves its nodes, and later jobs use what is left.

use crate::checks::{assert_says, assert_waits};
use crate::harness::{Cluster, Job, eventually};

const DONE: &str = "COMPLETED 0:0";

fn running<'a>(cluster: &'a Cluster, options: &str, body: &str) -> Job<'a> {
    let job = cluster.submit(options, body);
    assert_eq!(job.field("state"), "RUNNING", "{options}");
    job
}

/// Waits for the controller's first warning of idle reserved nodes.
fn idle_warning(cluster: &Cluster) -> String {
    eventually(|| {
        let log = cluster.run("cat \"$DIR\"/log/cranectld.log");
        log.lines().find(|line| line.contains("reserved for job")).map(Into::into).ok_or(log)
    })
}

#[test]
fn a_multi_node_job_starts_on_all_of_its_nodes_or_on_none() {
    let cluster = Cluster::with("--nodes 3 --cpus 1");
    let first = running(&cluster, "-w n1", "await one");
    running(&cluster, "-w n2", "await two");
    let wide = cluster.submit("-N3", "crun printenv CRANE_NODEID | sort");
    cluster.write("one", "\n");
    assert_eq!(first.result(), DONE);
    assert_waits(&wide, "Resources");
    assert_eq!(cluster.run("ccontrol -o show node | grep -c CPUAlloc=0"), "2");
    cluster.write("two", "\n");
    assert_eq!(wide.result(), DONE);
    assert_eq!(wide.output(), "0\n1\n2\n");
}

#[test]
fn nothing_takes_reserved_nodes_until_the_job_in_the_way_has_a_limit() {
    let cluster = Cluster::with("--nodes 2 --cpus 1");
    let endless = running(&cluster, "", "await never");
    let wide = cluster.submit("-N2", "true");
    let short = cluster.submit("-t 1", "true");
    assert_waits(&short, "Priority");
    assert!(wide.show()["start_time"].is_null());
    endless.update("TimeLimit=1h");
    assert_eq!(short.result(), DONE);
    assert!(wide.show()["start_time"].is_string());
}

#[test]
fn a_reservation_binds_another_partition_on_the_same_nodes_and_the_log_says_so() {
    let cluster = Cluster::with(
        "--nodes 2 --cpus 1 --set 'Partitions=[{name: main, nodes: ALL}, {name: side, nodes: n2}]'",
    );
    running(&cluster, "-w n1", "await go");
    cluster.submit("-N2", "echo wide >marker");
    let other = cluster.submit("-p side", "cat marker");
    assert_says(&idle_warning(&cluster), &["WARN", "n2 idle", "for job 2,", "job 3"]);
    cluster.write("go", "\n");
    assert_eq!(other.result(), DONE);
}
