//! `ccontrol reconfigure` applies a changed file whole, or not at all.

use crate::checks::{UNTIL_GO, assert_says};
use crate::harness::{Cluster, Hosts, wait_until};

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

fn with_cards(cluster: &Cluster, files: &str) {
    rewrite(cluster, &NODES.replace("1G}", &format!("1G, gres: {{name: gpu, File: '{files}'}}}}")));
}

#[test]
fn a_nodes_devices_cannot_change_while_a_job_holds_some() {
    let cluster = Cluster::with("--nodes 2 --cpus 1");
    with_cards(&cluster, "/nowhere/card[0-1]");
    cluster.run("ccontrol reconfigure");
    let jobs = ["-w n1", "-w n2 --gres=gpu"].map(|options| cluster.submit(options, UNTIL_GO));
    jobs.iter().for_each(|job| job.wait_for_state("RUNNING"));
    cluster.run("ccontrol reconfigure");
    let why = ["the devices of n2 cannot change while job 2 holds"];
    with_cards(&cluster, "/nowhere/card1");
    assert_says(&cluster.refuse("ccontrol reconfigure"), &why);
    rewrite(&cluster, NODES);
    assert_says(&cluster.refuse("ccontrol reconfigure"), &why);
    cluster.run("ccancel 2");
    jobs[1].result();
    cluster.run("ccontrol reconfigure");
}

#[test]
fn a_node_says_which_device_files_are_missing_until_they_come() {
    let cluster = Cluster::with("--nodes 2 --cpus 1");
    with_cards(&cluster, &cluster.path("card[0-1]").display().to_string());
    cluster.run("ccontrol reconfigure");
    let shown = || cluster.run("ccontrol show node n1");
    wait_until("the gap", || shown().contains("card0 and 1 more: No such file"));
    cluster.run("ln -s /dev/full card0; ln -s /dev/full card1");
    wait_until("the gap to close", || !shown().contains("card"));
}

#[test]
fn a_changed_timeout_reaches_a_node_that_is_already_missing() {
    let cluster = Cluster::with("--nodes 2 --cpus 1 --set NodeTimeout=0");
    let set = |timeout| {
        rewrite(&cluster, &format!("{NODES}NodeTimeout: {timeout}\n"));
        cluster.run("ccontrol reconfigure");
    };
    cluster.kill("craned-n1");
    cluster.signal("craned-n2", nix::sys::signal::Signal::SIGSTOP);
    cluster.wait_for_node("n1", "down");
    set(1);
    for node in ["n1", "n2"] {
        cluster.wait_for_node(node, "down* Not responding");
    }

    set(5);
    cluster.run("ccontrol update NodeName=n1 State=resume");
    set(0);
    assert_eq!(cluster.run("sleep 6; sinfo -h -n n1 -o %E"), "none");
}

#[test]
fn a_caller_who_may_not_reconfigure_learns_nothing_of_the_file() {
    let hosts = Hosts::on_loopback();
    let (head, node) = (hosts.on("head"), hosts.join_node("n1"));
    head.submit("", "await never").wait_for_state("RUNNING");
    head.run("echo 'NodeTimeout: hidden' >>$CONFIG");
    assert_says(&head.refuse("ccontrol reconfigure"), &["hidden"]);
    let said = node.refuse("ccontrol reconfigure");
    assert!(said.contains("only an admin may reconfigure") && !said.contains("hidden"), "{said}");
}

#[test]
fn an_admin_who_no_longer_exists_does_not_stop_the_controller_from_starting() {
    let cluster = Cluster::with("--nodes 2 --cpus 1");
    rewrite(&cluster, &format!("{NODES}Admins:\n- root\n- nobody-here\n"));
    cluster.kill("cranectld");
    cluster.up();
    let why = ["no user \"nobody-here\" at line 7"];
    assert_says(&cluster.read("../cluster/log/cranectld.log"), &why);
    assert_says(&cluster.refuse("ccontrol reconfigure"), &why);
}

#[test]
fn jobs_and_reservations_that_a_change_makes_unschedulable_are_listed() {
    let cluster = Cluster::with("--nodes 2 --cpus 1");
    cluster.run("cbatch -H --wrap true; for _ in {1..12}; do cbatch -H -w n2 --wrap true; done");
    cluster.run("ccontrol create ReservationName=r StartTime=now Duration=1h Nodes=n2 Accounts=a");
    rewrite(&cluster, &NODES.replace("n[1-2]", "n1"));
    assert_says(
        &cluster.run("ccontrol reconfigure 2>&1"),
        &["now is: 2, 3,", "11 and 2 more", "nodes that are gone: r"],
    );
}
