//! A blocked job reserves its nodes, and later jobs use what is left.

use nix::sys::signal::Signal;

use crate::checks::{assert_says, assert_waits};
use crate::harness::{Cluster, Job, eventually, wait_until};

const DONE: &str = "COMPLETED 0:0";

fn running<'a>(cluster: &'a Cluster, options: &str, body: &str) -> Job<'a> {
    let job = cluster.submit(options, body);
    assert_eq!(job.field("state"), "RUNNING", "{options}");
    job
}

/// The controller's warnings of idle nodes, once there are at least `count`.
fn idle_warnings(cluster: &Cluster, count: usize) -> Vec<String> {
    eventually(|| {
        let log = cluster.run("cat \"$DIR\"/log/cranectld.log");
        let lines: Vec<String> =
            log.lines().filter(|line| line.contains("reserved for job")).map(Into::into).collect();
        if lines.len() >= count { Ok(lines) } else { Err(log) }
    })
}

#[test]
fn a_blocked_group_reserves_its_own_nodes_and_the_others_keep_working() {
    let cluster = Cluster::with("--nodes 3 --cpus 2");
    cluster.run("mkfifo release");
    let a = running(&cluster, "-N2 -w n1,n2", "read <release");
    let b = cluster.submit("-N2 -w n2,n3 --exclusive", "echo B >marker");
    assert_waits(&b, "Resources");
    let on_n3 = cluster.submit("-w n3", "cat marker");
    assert_waits(&on_n3, "Priority");
    let on_n1 = cluster.submit("-w n1", "echo >release");

    for job in [&on_n1, &a, &b, &on_n3] {
        assert_eq!(job.result(), DONE, "job {job}");
    }
    assert_eq!(on_n3.output(), "B\n");
    assert_eq!(b.field("node_list"), "n[2-3]");
}

#[test]
fn a_group_starts_on_all_of_its_nodes_or_on_none() {
    let cluster = Cluster::with("--nodes 3 --cpus 1");
    let first = running(&cluster, "-w n1", "await one");
    running(&cluster, "-w n2", "await two");
    let group = cluster.submit("-N3", "crun printenv CRANE_NODEID | sort");
    cluster.write("one", "\n");
    assert_eq!(first.result(), DONE);
    assert_waits(&group, "Resources");
    assert_eq!(cluster.run("ccontrol -o show node | grep -c CPUAlloc=0"), "2");
    cluster.write("two", "\n");
    assert_eq!(group.result(), DONE);
    assert_eq!(group.output(), "0\n1\n2\n");
}

#[test]
fn the_reserved_nodes_are_those_that_free_up_last_and_are_chosen_again_as_things_change() {
    let cluster = Cluster::with("--nodes 4 --cpus 1");
    let pair = running(&cluster, "-N2 -w n2,n3 -t 1h", "await pair");
    running(&cluster, "-w n4 -t 9h", "await never");
    let group = cluster.submit("-N2 -t 1h", "true");
    let long = running(&cluster, "-t 5h", "await long");
    assert_eq!(long.field("node_list"), "n1");
    cluster.write("long", "\n");
    assert_eq!(long.result(), DONE);

    // Now n4 is the first to free up, so the group needs n1 as well.
    cluster.run("ccontrol update JobId=2 TimeLimit=30m");
    let kept_out = cluster.submit("-t 5h", "true");
    assert_waits(&kept_out, "Priority");
    cluster.run("ccontrol update JobId=2 TimeLimit=9h");
    assert_eq!(kept_out.result(), DONE);
    assert_waits(&group, "Resources");
    cluster.write("pair", "\n");
    assert_eq!([pair.result(), group.result()], [DONE; 2]);
}

#[test]
fn a_job_is_backfilled_only_if_its_limit_with_over_time_and_kill_wait_fits() {
    let cluster = Cluster::with("--nodes 2 --cpus 1 --set KillWait=10m --set OverTimeLimit=10m");
    // The group is planned for 80 minutes from now.
    running(&cluster, "-t 60", "await go");
    let group = cluster.submit("-N2 -t 60", "echo group >>order");
    let [too_long, endless] =
        ["-t 65", ""].map(|options| cluster.submit(options, "echo late >>order"));
    assert_eq!(cluster.submit("-t 55", "echo short >>order").result(), DONE);
    assert_waits(&too_long, "Priority");
    assert_waits(&endless, "Priority");
    cluster.write("go", "\n");
    assert_eq!([group.result(), too_long.result(), endless.result()], [DONE; 3]);
    assert_eq!(cluster.read("order"), "short\ngroup\nlate\nlate\n");
}

#[test]
fn nothing_takes_reserved_nodes_until_the_job_in_the_way_has_a_limit() {
    let cluster = Cluster::with("--nodes 2 --cpus 1");
    let endless = running(&cluster, "", "await never");
    let group = cluster.submit("-N2", "true");
    let short = cluster.submit("-t 1", "true");
    assert_waits(&short, "Priority");
    assert!(group.show()["start_time"].is_null());
    endless.update("TimeLimit=1h");
    assert_eq!(short.result(), DONE);
    assert!(group.show()["start_time"].is_string());
}

#[test]
fn without_backfill_nothing_takes_reserved_nodes_and_the_others_keep_working() {
    let cluster = Cluster::with("--nodes 3 --cpus 1 --set Backfill=false");
    running(&cluster, "-w n1 -t 9h", "await go");
    cluster.submit("-w n1,n2", "echo group >marker");
    let short = cluster.submit("-w n2 -t 1", "cat marker");
    assert_eq!(cluster.submit("-t 1", "true").result(), DONE);
    assert_waits(&short, "Priority");
    cluster.write("go", "\n");
    assert_eq!(short.result(), DONE);
}

#[test]
fn a_job_of_higher_priority_takes_the_reservation_unless_the_oldest_is_starving() {
    for (age, order) in [("9h", "urgent\nwide\n"), ("1s", "wide\nurgent\n")] {
        let cluster = Cluster::with(&format!("--nodes 2 --cpus 1 --set StarvationAge={age}"));
        running(&cluster, "", "await go");
        let wide = cluster.submit("-N2 --nice=5000", "echo wide >>order");
        // It is not in the queue until the wide job has waited for longer than a second.
        let urgent = cluster.submit("--begin=now+2", "echo urgent >>order");
        eventually(|| (urgent.field("reason") != "BeginTime").then_some(()).ok_or("".into()));
        cluster.write("go", "\n");
        assert_eq!([wide.result(), urgent.result()], [DONE; 2]);
        assert_eq!(cluster.read("order"), order, "{age}");
    }
}

#[test]
fn idle_reserved_nodes_are_logged_once_for_each_episode() {
    let cluster = Cluster::with("--nodes 2 --cpus 1");
    for episode in 1..=2 {
        running(&cluster, "-w n1", &format!("await go{episode}"));
        let group = cluster.submit("-N2", "true");
        assert_eq!(idle_warnings(&cluster, 0).len(), episode - 1, "no work is queued for it yet");
        let kept_out = [(); 3].map(|()| cluster.submit("", "true"));
        cluster.run(format!("ccontrol hold {0}; ccontrol release {0}", kept_out[0]));
        cluster.write(&format!("go{episode}"), "\n");
        kept_out.iter().for_each(|job| assert_eq!(job.result(), DONE));

        let warnings = idle_warnings(&cluster, episode);
        assert_eq!(warnings.len(), episode, "{warnings:?}");
        let (head, waiting) = (format!("for job {group},"), format!("job {}", kept_out[0]));
        assert_says(&warnings[episode - 1], &["WARN", "n2", &head, &waiting, "no time limit"]);
    }
}

#[test]
fn a_reservation_binds_another_partition_on_the_same_nodes_and_the_log_says_so() {
    let cluster = Cluster::with(
        "--nodes 2 --cpus 1 --set 'Partitions=[{name: main, nodes: ALL}, {name: side, nodes: n2}]'",
    );
    running(&cluster, "-w n1", "await go");
    cluster.submit("-N2", "echo group >marker");
    let other = cluster.submit("-p side", "cat marker");
    assert_says(&idle_warnings(&cluster, 1)[0], &["n2 idle", "for job 2,", "job 3"]);
    cluster.write("go", "\n");
    assert_eq!(other.result(), DONE);
}

#[test]
fn a_group_that_waits_for_a_lost_node_holds_nobody_up() {
    let cluster = Cluster::with("--nodes 2 --cpus 1");
    cluster.kill("craned-n2");
    eventually(|| {
        let node = cluster.run("ccontrol show node n2");
        if node.contains("State=down") { Ok(()) } else { Err(node) }
    });
    let group = cluster.submit("-N2", "true");
    assert_waits(&group, "ReqNodeNotAvail");
    assert_eq!(cluster.submit("", "true").result(), DONE);
    cluster.up();
    assert_eq!(group.result(), DONE);
}

#[test]
fn a_reservation_holds_while_the_nodes_come_back_after_a_controller_restart() {
    let cluster = Cluster::with("--nodes 2 --cpus 1");
    running(&cluster, "-t 1h", "await go");
    cluster.submit("-N2", "echo group >marker");
    let later = cluster.submit("-t 2h", "cat marker");
    cluster.signal("craned-n1", Signal::SIGSTOP);
    cluster.kill("cranectld");
    let up = cluster.spawn("crane up --dir \"$DIR\"");
    wait_until("n2 to connect", || cluster.attempt("ccontrol show node n2").out.contains("=idle"));
    cluster.signal("craned-n1", Signal::SIGCONT);
    assert_eq!(up.exit_code(), 0);
    assert_waits(&later, "Priority");
    cluster.write("go", "\n");
    assert_eq!(later.result(), DONE);
}
