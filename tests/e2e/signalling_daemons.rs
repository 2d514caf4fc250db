//! SIGHUP makes the daemons read their files again, and SIGUSR1 and SIGUSR2 do nothing.

use crane_process::{Process, STRAY_SIGNALS};
use nix::sys::signal::Signal;

use crate::checks::{UNTIL_GO, wait_for_rows, wait_for_text};
use crate::harness::{Cluster, Hosts, Postgres, free_address, wait_until};

const CONTROLLER_LOG: &str = "../cluster/log/cranectld.log";

#[test]
fn sighup_reconfigures_the_controller_and_a_broken_file_changes_nothing() {
    let cluster = Cluster::start();
    let pid = cluster.pid("cranectld");
    cluster.run("echo 'Partitions: [{name: fresh, nodes: n1}]' >>\"$CRANE_CONF\"");
    cluster.signal("cranectld", Signal::SIGHUP);
    wait_for_rows(&cluster, "sinfo -h -o %R", &["fresh"]);
    wait_for_text(&cluster, CONTROLLER_LOG, "SIGHUP: reconfigured");

    cluster.run("sed -i 's/fresh, nodes/other, nodez/' \"$CRANE_CONF\"");
    cluster.signal("cranectld", Signal::SIGHUP);
    wait_for_text(&cluster, CONTROLLER_LOG, "unknown key \"nodez\"");
    assert_eq!(cluster.run("crun printenv CRANE_JOB_PARTITION"), "fresh");
    assert_eq!(cluster.pid("cranectld"), pid);
    cluster.run("sed -i s/nodez/nodes/ \"$CRANE_CONF\"");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn on_sighup_a_standby_checks_its_file_and_it_takes_over_with_the_new_one() {
    let (database, cluster) = (Postgres::start(), Cluster::start());
    cluster.kill("cranectld");
    cluster.run(format!("echo 'Database: {}' >>$CRANE_CONF; crane store import", database.url()));
    cluster.up();
    cluster.run("cp $CRANE_CONF standby.yaml");
    let standby = cluster.spawn_named("standby", "crane cranectld --config standby.yaml");
    wait_for_text(&cluster, "standby.err", "standing by");
    cluster.run("echo 'Partitions: [{name: fresh, nodes: n1}]' >>standby.yaml");
    STRAY_SIGNALS.into_iter().for_each(|signal| standby.signal(signal));
    wait_for_text(&cluster, "standby.err", "will be used at takeover");
    cluster.kill("cranectld");
    wait_for_text(&cluster, "standby.err", "SIGHUP: reconfigured");
    wait_for_rows(&cluster, "CRANE_CONF=standby.yaml sinfo -h -o %R", &["fresh"]);
}

#[test]
fn sighup_makes_craned_check_its_health_at_once() {
    let cluster = Cluster::start();
    cluster.run(
        r#"printf '#!/bin/sh\necho >>%s\n' "$PWD/checks" >check; chmod +x check
        printf 'HealthCheckProgram: %s\nHealthCheckInterval: 3600\n' "$PWD/check" >>"$CRANE_CONF"
        ccontrol reconfigure"#,
    );
    cluster.wait_for_file("checks");
    cluster.signal("craned-n1", Signal::SIGHUP);
    wait_for_text(&cluster, "checks", "\n\n");
}

#[test]
fn sighup_gives_craned_a_new_address_for_the_controller() {
    let hosts = Hosts::on_loopback();
    let (head, node) = (hosts.on("head"), hosts.join_node("n1"));
    let (pid, address) = (node.pid("craned-n1"), free_address());
    let log = || node.run("cat $DIR/log/craned-n1.log");
    node.run("echo 'JoinedTo: [' >>$DIR/host.yaml");
    node.signal("craned-n1", Signal::SIGHUP);
    wait_until("the refusal", || log().contains("SIGHUP: keeping the earlier configuration"));

    head.kill("cranectld");
    head.run(format!("sed -i 's/^ControllerAddress:.*/ControllerAddress: {address}/' $CONFIG"));
    head.run("crane init --dir $DIR");
    node.run(format!("sed -i '$d; s/^JoinedTo:.*/JoinedTo: {address}/' $DIR/host.yaml"));
    node.signal("craned-n1", Signal::SIGHUP);
    assert_eq!(head.submit("", "true").result(), "COMPLETED 0:0");
    assert_eq!(node.pid("craned-n1"), pid);
}

#[test]
fn no_stray_signal_kills_a_daemon_or_changes_what_its_children_start_with() {
    let cluster = Cluster::start();
    let show = "grep -E 'Sig(Ign|Blk)' /proc/self/status | cut -f2 | cut -c10- | uniq";
    cluster.write("prolog", format!("#!/bin/sh\n{show} >{}\n", cluster.path("hook").display()));
    cluster.run(
        "chmod +x prolog; echo \"Prolog: $PWD/prolog\" >>\"$CRANE_CONF\"; ccontrol reconfigure",
    );
    let job = cluster.submit("", &format!("crun --mpi=pmi2 sh -c 'echo >started; {UNTIL_GO}'"));
    cluster.wait_for_file("started");

    let daemons = ["cranectld", "craned-n1"].map(|name| cluster.pid(name).unwrap());
    let mut processes = Process::descendants(daemons[1]);
    let names = [&b"cnursery"[..], b"csupervisor", b"crane-pmi"];
    processes.retain(|process| process.name().is_some_and(|name| names.contains(&&name[..])));
    processes.extend(daemons.into_iter().filter_map(Process::find));
    assert_eq!(processes.len(), 6);
    for signal in STRAY_SIGNALS.repeat(3) {
        assert!(processes.iter().all(|process| process.signal(signal as i32)), "{signal}");
    }
    assert_eq!(cluster.run(format!("crun sh -c \"{show}\"")), "0000000");
    assert_eq!(cluster.wait_for_file("hook"), "0000000");
    assert!(processes.iter().all(|process| process.is_alive()));
    cluster.write("go", "");
    assert_eq!(job.result(), "COMPLETED 0:0");
}

#[test]
fn a_stray_signal_does_not_end_crane_local() {
    let cluster = Cluster::start();
    let line = "crane local sh -c 'kill -USR1 $PPID; kill -USR2 $PPID; crun echo alive'";
    assert_eq!(cluster.run(line), "alive");
}
