//! What a requeued job asks for on its next run, and where it goes.

use crate::harness::{Cluster, assert_says};

#[test]
fn memory_grows_to_what_a_node_has_and_then_the_job_is_out_of_memory() {
    let cluster = Cluster::new(1, 1, "");
    let job = cluster.start("-t 1h --mem=3G --requeue-on=oom --grow=mem=2,time=2");
    for memory in ["3G", "6G", "8G"] {
        assert_eq!(
            (job.memory().as_str(), job.time_limit().to_string().as_str()),
            (memory, "01:00:00")
        );
        job.run_out_of_memory();
    }
    assert_eq!((job.state(), job.runs().len()), ("OUT_OF_MEMORY", 3));
}

#[test]
fn default_memory_grows_too_up_to_the_partitions_maximum() {
    let partition =
        "Partitions: [{name: main, nodes: ALL, DefaultMemPerCpu: 1G, MaxMemPerCpu: 3G}]";
    let cluster = Cluster::new(1, 1, partition);
    let job = cluster.start("--requeue-on=oom --grow=mem=2");
    for memory in ["1G", "2G", "3G"] {
        assert_eq!(job.memory(), memory);
        job.run_out_of_memory();
    }
    assert_eq!(job.state(), "OUT_OF_MEMORY");
}

#[test]
fn time_grows_to_the_partitions_maximum_and_stays_there() {
    let cluster = Cluster::new(1, 1, "Partitions: [{name: main, nodes: ALL, MaxTime: 200s}]");
    let job = cluster.start("-t 100s --mem=1G --requeue-on=timeout --grow=mem=2,time=1.5");
    cluster.advance("650s");
    assert_eq!((job.run_times(), job.memory().as_str()), (vec![100, 150, 200, 200, 0], "1G"));
}

#[test]
fn a_run_that_lacked_nothing_does_not_grow() {
    let cluster = Cluster::new(2, 1, "");
    let job = cluster.start("-t 1h --mem=1G --requeue-on=exit:75 --grow=mem=2,time=2");
    job.exit(75);
    cluster.evict(&job.nodes(), "1m");
    cluster.advance("1m");
    assert_eq!(job.runs().len(), 3);
    assert_eq!([job.memory(), job.time_limit().to_string()], ["1G", "01:00:00"]);
}

#[test]
fn only_its_own_trigger_requeues_a_job_that_is_out_of_memory() {
    let cluster = Cluster::new(1, 2, "");
    let jobs =
        ["--requeue-on=oom", "--requeue-on=timeout --grow=mem=2"].map(|it| cluster.start(it));
    jobs.into_iter().for_each(|job| job.run_out_of_memory());
    assert_eq!(jobs.map(|job| job.state()), ["RUNNING", "OUT_OF_MEMORY"]);
}

#[test]
fn growth_that_could_never_apply_is_pointed_out() {
    let cluster = Cluster::new(1, 1, "");
    assert_says(&cluster.refuse("--grow=mem=2 --no-requeue"), &["--no-requeue"]);
    assert_says(&cluster.try_submit("--grow=mem=2").unwrap().notices.concat(), &["--requeue-on"]);
}

#[test]
fn a_job_that_failed_prefers_other_nodes_but_does_not_wait_for_them() {
    let cluster = Cluster::new(3, 1, "");
    let job = cluster.start("--requeue-on=exit:1");
    for node in ["n1", "n2", "n3", "n1"] {
        assert_eq!(job.nodes(), node);
        job.exit(1);
    }
    cluster.start("-N 2");
    job.exit(1);
    assert_eq!((job.state(), job.nodes().as_str()), ("RUNNING", "n2"));
}
