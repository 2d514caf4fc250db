//! Requests that could never run are refused at submission, with the cause.

use crate::gpus::gpu_cluster;
use crate::harness::{Cluster, DONE, assert_says};

#[test]
fn a_partition_that_could_never_run_the_job_is_left_out_with_a_notice() {
    let cluster =
        Cluster::new(2, 1, "Partitions: [{name: a, nodes: n1, MaxTime: 1h}, {name: b, nodes: n2}]");
    let accepted = cluster.try_submit("-p a,b -t 2h").unwrap();
    assert_says(&accepted.notices.join("\n"), &["partition a is left out", "MaxTime"]);

    let job = cluster.job("1");
    job.exit(0);
    assert_eq!([job.result(), job.nodes()], [DONE, "n2"]);
}

#[test]
fn a_request_for_devices_that_no_nodes_could_meet_is_refused_with_the_limit() {
    let cluster = gpu_cluster();
    for (options, parts) in [
        ("--gres=gpu:5", &["never run", "gpu:5 on one node", "is 4", "--gres"][..]),
        ("--gres=gpu:h100", &["gpu:h100", "only fpga and gpu:a100 and gpu:v100"]),
        ("--gres=gpu -x n1,n2", &["--exclude", "no devices"]),
        ("--gres=gpu -N 3", &["3 nodes with gpu", "has 2"]),
        ("--gres=fpga,gpu:v100", &["never run", "devices"]),
        ("--gpus=7", &["gpu:7 in all", "has 6", "--gpus"]),
        ("--gpus=1 -N 2", &["--gpus=1", "too few for 2 nodes"]),
        ("--gpus=a100:2 --gpus-per-task=v100:1", &["both a100 and v100"]),
        ("--gpus-per-task=2 -n 4", &["gpu:8 in all", "--gpus-per-task"]),
    ] {
        assert_says(&cluster.refuse(options), parts);
    }
}
