//! `ccontrol reconfigure` applies a changed file whole, or not at all.

use crate::checks::{UNTIL_GO, assert_says};
use crate::harness::Cluster;

const NODES: &str =
    "CraneBaseDir: .\nKillWait: 2\nNodes:\n  - {name: 'n[1-2]', cpu: 1, memory: 1G}\n";

fn rewrite(cluster: &Cluster, text: &str) {
    std::fs::write(cluster.dir().join("config.yaml"), text).unwrap();
}

#[test]
fn new_partitions_and_sizes_apply_to_running_and_waiting_jobs() {
    let cluster = Cluster::with("--nodes 2 --cpus 1");
    let running = cluster.submit("-w n1 --mem=100M", UNTIL_GO);
    running.wait_for_state("RUNNING");
    let waiting = [(); 2].map(|()| cluster.submit("-w n1 --mem=100M", UNTIL_GO));
    waiting[0].wait_for_reason("Resources");

    let partitions = "Partitions: [{name: fast, nodes: n2}, {name: main, nodes: n1}]\n";
    rewrite(&cluster, &(NODES.replace("cpu: 1", "cpu: 2") + partitions));
    cluster.run("ccontrol reconfigure");
    waiting[0].wait_for_state("RUNNING");
    waiting[1].wait_for_reason("Resources");
    assert_eq!(cluster.run("crun -p fast printenv CRANE_NODENAME"), "n2");
    cluster.write("go", "");
    for job in waiting.iter().chain([&running]) {
        assert_eq!(job.result(), "COMPLETED 0:0");
    }
}

#[test]
fn a_faulty_file_is_rejected_whole_with_its_line_and_stops_no_other_command() {
    let cluster = Cluster::with("--nodes 2 --cpus 1");
    let job = cluster.submit("-w n2", UNTIL_GO);
    job.wait_for_state("RUNNING");
    let good = format!("{NODES}ClusterName: renamed\n");
    for (text, why) in [
        (format!("{good}KilWait: 1\n"), &["KilWait", "line 6"][..]),
        (
            format!("{good}Partitions:\n- {{name: a, nodes: n1}}\n- {{name: b, nodes: n7}}\n"),
            &["n7", "line 8"],
        ),
        (format!("{good}Admins: [nobody-here]\n"), &["no user", "line 6"]),
        (format!("{good}ControllerAddress: localhost\n"), &["ControllerAddress needs a restart"]),
        (good.replace("n[1-2]", "n1"), &["n2 cannot go while job 1 runs there"]),
    ] {
        rewrite(&cluster, &text);
        assert_says(&cluster.refuse("ccontrol reconfigure"), why);
        assert_eq!(cluster.run("cqueue -N -o JobID"), "1");
    }
    rewrite(&cluster, NODES);
    assert_eq!(cluster.run("crun printenv CRANE_CLUSTER_NAME"), "crane");
}

#[test]
fn a_drained_node_and_a_reservation_stay_so() {
    let cluster = Cluster::with("--nodes 2 --cpus 1");
    cluster.run("ccontrol update NodeName=n1 State=drain Reason=fan");
    cluster.run("ccontrol create ReservationName=r StartTime=now Duration=1h Nodes=n2 Accounts=a");
    rewrite(&cluster, NODES);
    cluster.run("ccontrol reconfigure");
    assert_eq!(cluster.run("sinfo -h -o '%N %t' | sort"), "n1 drain\nn2 resv");
}

#[test]
fn nodes_get_changed_hooks_without_a_restart() {
    let cluster = Cluster::with("--nodes 2 --cpus 1");
    cluster.run("printf '#!/bin/sh\\necho >%s/checked\\n' \"$PWD\" >check; chmod +x check");
    let check = cluster.path("check");
    rewrite(
        &cluster,
        &format!("{NODES}HealthCheckProgram: {}\nHealthCheckInterval: 1s\n", check.display()),
    );
    cluster.run("ccontrol reconfigure");
    cluster.wait_for_file("checked");
}
