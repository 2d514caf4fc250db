//! Which GPUs and other devices a job gets.

use crate::harness::{Cluster, DONE};

/// n1 has two A100s and two V100s, n2 has two A100s and three FPGAs, and n3 has no devices.
pub fn gpu_cluster() -> Cluster {
    Cluster::with_config(
        "Nodes:
        - {name: n1, cpu: 8, memory: 8G, gres: [{name: gpu, type: A100, count: 2}, {name: gpu, type: v100, count: 2}]}
        - {name: n2, cpu: 8, memory: 8G, gres: [{name: gpu, type: a100, count: 2}, {name: fpga, count: 3}]}
        - {name: n3, cpu: 8, memory: 8G}",
    )
}

#[test]
fn each_kind_of_request_gets_the_devices_that_it_names() {
    let cluster = gpu_cluster();
    let two_a100s_each = &["n1 gpu:a100:2(IDX:0-1)", "n2 gpu:a100:2(IDX:0-1)"][..];
    for (options, expected) in [
        ("--gres=gpu", &["n1 gpu:a100:1(IDX:0)"][..]),
        ("--gres=GPU:V100:2", &["n1 gpu:v100:2(IDX:2-3)"]),
        ("--gres=gpu:3", &["n1 gpu:a100:2(IDX:0-1),gpu:v100:1(IDX:2)"]),
        ("--gres=gpu:1,gpu:a100:2", &["n1 gpu:a100:2(IDX:0-1),gpu:v100:1(IDX:2)"]),
        ("--gpus=5", &["n1 gpu:a100:2(IDX:0-1),gpu:v100:1(IDX:2)", "n2 gpu:a100:2(IDX:0-1)"]),
        ("-n 2 --gpus-per-task=a100:2", two_a100s_each),
        ("-n 2 --gpus-per-task=v100:1 --gres=gpu:2", &["n1 gpu:v100:2(IDX:2-3)"]),
        ("--exclusive -w n2", &["n2 gpu:a100:2(IDX:0-1),fpga:3(IDX:0-2)"]),
    ] {
        let job = cluster.submit_quick(options);
        assert_eq!(job.result(), DONE, "{options}");
        assert_eq!(job.devices(), expected, "{options}");
    }
}

#[test]
fn a_job_waits_for_a_gpu_of_its_type_while_jobs_that_need_none_run() {
    let cluster = gpu_cluster();
    let [first, second] = [(); 2].map(|()| cluster.start("--gres=gpu:v100"));
    let third = cluster.submit_quick("--gres=gpu:v100");
    third.assert_waits("Resources");
    for (options, devices) in [("-w n1", "n1 "), ("-w n1 --gres=gpu:2", "n1 gpu:a100:2(IDX:0-1)")] {
        let job = cluster.submit_quick(options);
        assert_eq!(job.result(), DONE);
        assert_eq!(job.devices(), [devices]);
    }

    second.exit(0);
    assert_eq!(third.result(), DONE);
    assert_eq!(third.devices(), ["n1 gpu:v100:1(IDX:3)"]);
    assert_eq!(first.state(), "RUNNING");
}

#[test]
fn backfill_leaves_a_waiting_job_the_gpus_that_are_reserved_for_it() {
    let cluster = gpu_cluster();
    cluster.start("-t 1h --gres=gpu:v100");
    cluster.submit("-t 1h --gres=gpu:4").assert_waits("Resources");

    let long = cluster.submit("-t 2h -w n1 --gres=gpu");
    assert_eq!(cluster.submit_quick("-t 5m -w n1 --gres=gpu").result(), DONE);
    long.assert_waits("Priority");
}

#[test]
fn preemption_ends_the_job_that_holds_the_gpu() {
    let cluster = Cluster::with_config(
        "Nodes: [{name: n1, cpu: 4, memory: 4G, gres: [{name: gpu, count: 1}]}]\n\
         Partitions: [{name: main, nodes: ALL, PreemptMode: cancel}, \
         {name: high, nodes: ALL, PriorityTier: 2}]",
    );
    let [holder, bystander] = ["--gpus=1", ""].map(|options| cluster.start(options));
    let urgent = cluster.submit_quick("-p high --gpus=1");

    assert_eq!(urgent.result(), DONE);
    assert_eq!(urgent.devices(), ["n1 gpu:1(IDX:0)"]);
    assert_eq!([holder.state(), bystander.state()], ["PREEMPTED", "RUNNING"]);
}
