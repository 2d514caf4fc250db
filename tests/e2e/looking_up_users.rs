//! A job runs with its owner's groups, or waits, whichever hosts cannot reach the user directory.

use crate::checks::{assert_refused, assert_says, wait_for_rows};
use crate::harness::{Cluster, Hosts, wait_until};

const ADA: u32 = 61001;
/// Prints the user's name in the job's variables, and then its groups in order.
const WHO: &str = "echo $SLURM_JOB_USER $(id -G | xargs -n1 | sort -n)";

/// The host no longer has ada or her groups, as when a name service finds its server down.
fn lose_ada(host: &Cluster) {
    host.run("for file in /etc/{passwd,group}; do cp $file $file.kept; sed -i /ada/d $file; done");
}

fn find_ada_again(host: &Cluster) {
    host.run("for file in /etc/{group,passwd}; do mv $file.kept $file; done");
}

/// Runs `start` with `directory_outage.c` preloaded, for ada and the files `NAME.hangs` and `NAME.fails`.
fn restart_with_outages(host: &Cluster, daemon: &str, name: &str, start: &str) {
    host.write("outage.c", include_str!("../harness/directory_outage.c"));
    host.run(format!("cc -Wall -Wextra -Werror -shared -fPIC -o {name}.so outage.c -ldl"));
    host.kill(daemon);
    host.run(format!("LD_PRELOAD=$PWD/{name}.so OUTAGE=$PWD/{name} OUTAGE_UID={ADA} {start}"));
}

fn wait_until_blocked(head: &Cluster, jobs: usize) {
    wait_for_rows(head, "cqueue -N -o Reason | xargs -n1", &vec!["UserLookupFailed"; jobs]);
}

#[test]
#[ignore = "needs root"]
fn a_job_has_the_groups_that_the_controller_finds_and_those_that_its_node_does() {
    let hosts = Hosts::in_namespaces();
    let (node, ada) = (hosts.join_node("n1"), hosts.by("ada", "head"));
    node.run("sed -i /physics/d /etc/group; echo scratch:x:61200:ada >>/etc/group");
    assert_eq!(ada.run(format!("crun bash -c '{WHO}'")), "ada 61001 61100 61200");

    lose_ada(&node);
    node.run("echo scratch:x:61200:ada >>/etc/group");
    let job = ada.submit("", &format!("{WHO}; crun --export=NONE bash -c '{WHO} $USER'"));
    assert_eq!(job.result(), "COMPLETED 0:0");
    assert_eq!(job.output().trim(), "ada 61001 61100 61200\nada 61001 61100 61200 ada");
    assert_eq!(ada.run("calloc printenv CRANE_JOB_USER"), "ada");
}

#[test]
#[ignore = "needs root"]
fn each_run_has_the_groups_of_its_own_time() {
    let hosts = Hosts::in_namespaces();
    let (head, ada) = (hosts.on("head"), hosts.by("ada", "head"));
    lose_ada(&hosts.join_node("n1"));
    let job = ada.submit("", &format!("{WHO} >groups"));
    assert_eq!(
        (job.result().as_str(), head.read("groups").trim()),
        ("COMPLETED 0:0", "ada 61001 61100")
    );

    head.run("sed -i s/physics:x:61100/chemistry:x:61101/ /etc/group");
    wait_until("the controller's cache to expire", || {
        head.run(format!("ccontrol requeue {job}"));
        job.result() == "COMPLETED 0:0" && head.read("groups").trim() == "ada 61001 61101"
    });
}

#[test]
#[ignore = "needs root"]
fn a_known_users_jobs_wait_until_the_controller_or_the_node_can_look_the_user_up() {
    let hosts = Hosts::in_namespaces();
    let (head, node, login) = (hosts.on("head"), hosts.join_node("n1"), hosts.join_login("login"));
    let ada = hosts.by("ada", "login");
    head.run("chmod a+w background.out");
    for first_back in [&head, &node] {
        let job = ada.submit("--hold --no-requeue", WHO);
        [&head, &node].into_iter().for_each(lose_ada);
        head.kill("cranectld");
        hosts.start_controller();
        ada.run(format!("ccontrol release {job}"));
        wait_until_blocked(&head, 1);
        assert_says(&login.run(format!("crane why {job}")), &["waiting for the user directory"]);
        let crun = ada.spawn_named("crun", &format!("crun bash -c '{WHO}'"));
        wait_until_blocked(&head, 2);
        assert_eq!(hosts.by("bob", "login").run("crun id -un"), "bob");

        find_ada_again(first_back);
        assert_eq!((job.result().as_str(), crun.exit_code()), ("COMPLETED 0:0", 0));
        assert_eq!([job.output().trim(), ada.read("crun.out").trim()], ["ada 61001 61100"; 2]);
        assert_eq!(job.show()["restarts"], 0);
        find_ada_again(if std::ptr::eq(first_back, &head) { &node } else { &head });
    }
}

#[test]
#[ignore = "needs root"]
fn a_lookup_that_hangs_or_fails_delays_only_its_own_user() {
    let hosts = Hosts::in_namespaces();
    let (head, node) = (hosts.on("head"), hosts.join_node("n1"));
    let (ada, bob) = (hosts.by("ada", "head"), hosts.by("bob", "head"));
    restart_with_outages(&node, "craned-n1", "node", &hosts.join_command);
    // The commands look ada up too, and only the daemons have the outage.
    restart_with_outages(&head, "cranectld", "head", "crane init");

    head.run("touch head.hangs");
    assert_eq!(ada.run(format!("crun bash -c '{WHO}'")), "ada 61001 61100");
    head.run("touch node.fails");
    head.kill("cranectld");
    head.run(format!("LD_PRELOAD=$PWD/head.so OUTAGE=$PWD/head OUTAGE_UID={ADA} crane init"));
    let job = ada.submit("", WHO);
    wait_until_blocked(&head, 1);
    assert_eq!(bob.run("crun id -un"), "bob");

    head.run("rm head.hangs");
    assert_eq!((job.result().as_str(), job.output().trim()), ("COMPLETED 0:0", "ada 61001 61100"));
}

#[test]
#[ignore = "needs root"]
fn a_later_step_fails_rather_than_run_without_its_users_groups() {
    let hosts = Hosts::in_namespaces();
    let (head, node) = (hosts.on("head"), hosts.join_node("n1"));
    hosts.join_login("login");
    let ada = hosts.by("ada", "login");
    let job = ada.submit("--hold", "echo >started; await go; crun id -G");
    lose_ada(&head);
    head.kill("cranectld");
    hosts.start_controller();
    head.run(format!("ccontrol release {job}"));
    head.wait_for_file("started");
    lose_ada(&node);
    head.write("go", "go");
    assert_says(&job.result(), &["FAILED"]);
    assert_says(&job.output(), &["cannot run as 61001", "neither the controller nor this node"]);
}

#[test]
#[ignore = "needs root"]
fn a_login_host_may_claim_only_a_group_of_the_users_unless_it_is_an_admin_host() {
    let hosts = Hosts::in_namespaces();
    hosts.join_node("n1");
    let (head, login) = (hosts.on("head"), hosts.join_login("login"));
    let with = |uid: u32, gid: u32, command: &str| {
        format!("setpriv --reuid {uid} --regid {gid} --clear-groups {command}")
    };
    for command in ["cbatch --wrap true", "crun true", "calloc true"] {
        for gid in [0, 61002, 61999] {
            let error = login.refuse(with(ADA, gid, command));
            assert_says(&error, &[&format!("gid {gid}"), "ada is not in that group"]);
        }
    }
    assert_eq!(login.run(with(ADA, 61100, "crun id -g")), "61100");
    head.run("echo new:x:61999:ada >>/etc/group");
    assert_eq!(login.run(with(ADA, 61999, "crun id -g")), "61999");

    // A uid that is in no directory still works, but with no group that the controller has.
    assert_eq!(login.run(with(62000, 62000, "crun id -G")), "62000");
    for gid in [0, 61100] {
        assert_refused(&login, &with(62000, gid, "cbatch --wrap true"), &["has no user 62000"]);
    }

    assert_eq!(head.run(with(62000, 61100, "crun id -g")), "61100");
    head.run("sed -i 's/^AdminHosts:.*/AdminHosts: login/' \"$CONFIG\"; ccontrol reconfigure");
    assert_eq!(login.run(with(ADA, 61002, "crun id -g")), "61002");
}
