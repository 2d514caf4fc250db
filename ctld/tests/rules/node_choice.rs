//! Which nodes a job gets, and how much of them.

use crane_model::resources::{Memory, Resources};

use crate::harness::{Cluster, DONE, assert_says};

const FEATURES: &str = "Nodes: [{name: n1, cpu: 2, memory: 1G}, \
    {name: n2, cpu: 2, memory: 1G, features: [fast]}, \
    {name: n3, cpu: 2, memory: 1G, features: [fast, big]}]";

#[track_caller]
fn nodes_of(cluster: &Cluster, options: &str) -> String {
    let job = cluster.submit_quick(options);
    assert_eq!(job.result(), DONE, "{options}");
    job.nodes()
}

#[test]
fn constraints_and_exclusions_narrow_the_nodes() {
    let cluster = Cluster::with_config(FEATURES);
    for (options, nodes) in [
        ("--constraint=fast", "n2"),
        ("--constraint=fast&big", "n3"),
        ("--constraint=big|fast -N 2", "n[2-3]"),
        ("-x n[1-2]", "n3"),
        ("--constraint=fast -x n2", "n3"),
    ] {
        assert_eq!(nodes_of(&cluster, options), nodes, "{options}");
    }
}

#[test]
fn a_job_that_waits_for_a_feature_leaves_the_other_nodes_working() {
    let cluster = Cluster::with_config(FEATURES);
    let first = cluster.start("-w n3 -c 2");
    let constrained = cluster.submit_quick("--constraint=big");
    assert_eq!(nodes_of(&cluster, "-N 2"), "n[1-2]");
    constrained.assert_waits("Resources");

    first.exit(0);
    assert_eq!(constrained.result(), DONE);
}

#[test]
fn a_range_of_nodes_takes_as_many_as_are_free() {
    let cluster = Cluster::new(3, 1, "");
    assert_eq!(nodes_of(&cluster, "-N 1-2"), "n[1-2]");
    assert_eq!(nodes_of(&cluster, "-N 2-9"), "n[1-3]");
    assert_eq!(nodes_of(&cluster, "-N 1-3 -n 2"), "n[1-2]");
    assert_eq!(nodes_of(&cluster, "-N 1-3 -n 3 --ntasks-per-node=1"), "n[1-3]");
    assert_says(&cluster.refuse("-N 1-2 -n 4"), &["2 CPUs on one node"]);

    cluster.start("-w n1");
    assert_eq!(nodes_of(&cluster, "-N 1-3"), "n[2-3]");
    cluster.submit("-N 3-4").assert_waits("Resources");
}

#[test]
fn tasks_spread_over_more_of_a_range_when_no_one_node_has_room() {
    let cluster = Cluster::new(2, 2, "");
    cluster.start("-N 2");
    assert_eq!(nodes_of(&cluster, "-N 1-2 -n 2"), "n[1-2]");
}

#[test]
fn a_job_waits_until_its_cpus_are_free() {
    let cluster = Cluster::new(1, 4, "");
    let first = cluster.start("-c 3");
    let second = cluster.submit_quick("-c 2");
    second.assert_waits("Resources");

    first.exit(0);
    assert_eq!(second.result(), DONE);
}

#[test]
fn a_job_that_asks_for_no_memory_gets_it_in_proportion_to_its_cpus() {
    let cluster = Cluster::with_config("Nodes: [{name: n1, cpu: 4, memory: 1000M}]");
    for (options, cpus, mib) in [("", 1, 250), ("-c 3", 3, 750)] {
        let job = cluster.start(options).record();
        assert_eq!(job.allocations()[0].resources, Resources { cpus, memory: Memory(mib) });
    }
}
