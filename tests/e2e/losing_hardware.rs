//! Nodes that lose devices, CPUs or memory, and nodes that never had what is configured.

use crate::checks::{assert_refused, assert_says, assert_waits, wait_for_text};
use crate::harness::{Cluster, Hosts, wait_until};

const CONTROLLER_LOG: &str = "../cluster/log/cranectld.log";

/// Plain files stand in for two GPUs.
fn with_gpus() -> Cluster {
    let cluster = Cluster::with(
        "--set HealthCheckInterval=1 --set \"Nodes={name: n1, cpu: 1, memory: 1G, \
         gres: {name: gpu, DeviceFileRegex: '$PWD/card[0-1]'}}\" $(touch card0 card1)",
    );
    cluster.run("crun true");
    cluster
}

#[test]
fn a_node_that_loses_a_gpu_is_drained_until_the_gpu_is_back() {
    let cluster = with_gpus();
    let drained = format!("drain lost the device {}", cluster.path("card1").display());
    cluster.run("rm card1");
    cluster.wait_for_node("n1", &drained);
    let job = cluster.submit("--gpus=2", "true");
    let resumed = cluster.attempt("ccontrol update NodeName=n1 State=resume").err;
    assert_says(&resumed, &["n1 stays drained", "Hardware=detect"]);
    assert_waits(&job, "ReqNodeNotAvail");

    cluster.run("touch card1");
    assert_eq!(job.result(), "COMPLETED 0:0");
}

#[test]
fn a_loss_while_the_daemons_are_dead_is_found_before_any_job_starts_and_an_admin_can_accept_it() {
    let cluster = with_gpus();
    cluster.kill("craned-n1");
    let job = cluster.submit("", "true");
    assert_refused(&cluster, "ccontrol update NodeName=n1 Hardware=detect", &["not connected"]);
    cluster.kill("cranectld");
    cluster.run("rm -r card0 \"$DIR\"/spool");
    cluster.up();
    assert_says(&cluster.node_state("n1"), &["drain lost the device", "card0"]);
    assert_waits(&job, "ReqNodeNotAvail");

    assert_refused(&cluster, "ccontrol update NodeName=n1 Hardware=new", &["try detect"]);
    let accepted = cluster.run("ccontrol update NodeName=n1 Hardware=detect 2>&1");
    assert_says(&accepted, &["n1 is configured with more than it has", "card0"]);
    assert_eq!(job.result(), "COMPLETED 0:0");
    cluster.kill("craned-n1");
    cluster.up();
    assert_eq!(cluster.submit("", "true").result(), "COMPLETED 0:0");
}

#[test]
fn a_node_that_never_had_what_is_configured_works_with_a_notice() {
    let cluster = Cluster::with(
        "--set 'Nodes={name: n1, cpu: 5000, memory: 900T, gres: {name: gpu, File: /no/gpu}}'",
    );
    let notice = "n1 is configured with more than it has";
    wait_for_text(&cluster, CONTROLLER_LOG, notice);
    assert_says(&cluster.read(CONTROLLER_LOG), &["of 5000 CPUs", "of 900T of memory", "/no/gpu"]);
    assert_eq!(cluster.submit("-c 5000 --gpus=1", "true").result(), "COMPLETED 0:0");
    let changed = cluster.run("sed -i s/5000/6000/ $CRANE_CONF; ccontrol reconfigure 2>&1");
    assert_says(&changed, &[notice, "of 6000 CPUs"]);
}

#[test]
#[ignore = "needs two CPUs"]
fn a_joined_node_that_has_lost_cpus_is_scheduled_with_fewer_once_that_is_accepted() {
    let hosts = Hosts::on_loopback();
    let (head, n1) = (hosts.on("head"), hosts.join_node("n1"));
    let cpus: u32 = head.run("crun true; sinfo -h -o %c").parse().unwrap();
    n1.kill("craned-n1");
    let first_cpu = "$(grep Cpus_allowed_list /proc/self/status | grep -o '[0-9]*' | head -1)";
    n1.run(format!("taskset -c {first_cpu} {}", hosts.joining("n1", &hosts.join_command)));
    head.wait_for_node("n1", &format!("drain lost {} of {cpus} CPUs", cpus - 1));

    head.run("ccontrol update NodeName=n1 Hardware=detect");
    head.wait_for_node("n1", "idle");
    head.kill("cranectld");
    hosts.start_controller();
    assert_eq!(head.run("crun true; sinfo -h -o %c"), "1");
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_node_that_loses_memory_is_drained_unless_the_loss_is_slight() {
    let hosts = Hosts::in_namespaces();
    let (head, n1) = (hosts.on("head"), hosts.on("n1"));
    hosts.configure("HealthCheckInterval: 1");
    head.run("crane links ../bin --slurm");
    let set_memory =
        |mib: u32| n1.run(format!("echo 'MemTotal: {} kB' 1<>/run/meminfo", mib << 10));
    set_memory(65_536);
    n1.run("mount --bind /run/meminfo /proc/meminfo");
    hosts.join_node("n1");
    head.run("crun true");

    set_memory(65_400);
    n1.kill("craned-n1");
    hosts.join_node("n1");
    assert_eq!(head.node_state("n1"), "idle");
    set_memory(49_152);
    head.wait_for_node("n1", "drain lost 16G of 64G of memory");
    head.run("ccontrol update NodeName=n1 Hardware=detect");
    wait_until("the new size", || head.run("sinfo -h -o '%t %m'") == "idle 49152");
}
