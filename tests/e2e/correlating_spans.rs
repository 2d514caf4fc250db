//! A frame's key joins the spans of one launch, in the logs and in `crane trace`.

use std::collections::BTreeSet;
use std::os::fd::OwnedFd;
use std::process::Stdio;

use crane_model::step::StepKey;
use crane_model::wire::{
    Envelope, Frame, FromNode, StepAction, StepCommand, SupervisorCommand, ToNode,
};
use crane_protos::{ApiClient, Message};
use serde_json::Value;

use crate::checks::{UNTIL_GO, assert_says, block_on, json, sorted};
use crate::harness::{Cluster, Hosts, LONG_LIMIT, eventually};

const LAUNCH: [&str; 3] = ["ctld.dispatch", "craned.remote_task", "supervisor.remote_task"];

/// The lines of the daemons' logs that `grep -w` finds, without their times and levels.
fn grep(cluster: &Cluster, word: &str) -> Vec<String> {
    let found = cluster.attempt(format!("grep -hwF -- '{word}' ../*/log/*.log")).out;
    found.lines().map(|line| line.split_once("INFO ").unwrap().1.to_owned()).collect()
}

/// Waits for the logs to have the launch's three spans, and nothing else under its key.
#[track_caller]
fn assert_logged_once(cluster: &Cluster, key: &str) {
    let lines = eventually(|| {
        Some(grep(cluster, key)).filter(|lines| lines.len() >= 3).ok_or(key.to_owned())
    });
    let mut names: Vec<_> = lines.iter().map(|line| line.split(' ').next().unwrap()).collect();
    names.sort_by_key(|name| LAUNCH.iter().position(|known| known == name));
    assert_eq!(names, LAUNCH, "{lines:#?}");
}

/// The key of each of the job's launches, each of which must have just its three spans.
#[track_caller]
fn launch_keys(cluster: &Cluster, job: impl std::fmt::Display) -> BTreeSet<String> {
    let spans = json(cluster, &format!("crane trace {job} --format json"));
    let spans = spans.as_array().unwrap();
    let keys: BTreeSet<&str> = spans.iter().filter_map(|span| span["frame"].as_str()).collect();
    for key in &keys {
        let launch: Vec<&Value> = spans.iter().filter(|span| span["frame"] == *key).collect();
        assert_eq!(launch.iter().map(|span| &span["name"]).collect::<Vec<_>>(), LAUNCH);
        assert!(launch[1..].iter().all(|span| span["host"] == launch[0]["node"]), "{launch:#?}");
    }
    keys.into_iter().map(|key| format!("f={key}")).collect()
}

#[test]
fn every_task_has_the_key_of_its_nodes_launch_and_grep_joins_its_spans() {
    let cluster = Cluster::with("--nodes 2 --cpus 2");
    let printed = cluster.run("crun -N2 -n4 printenv CRANE_TRACE_FRAME");
    let keys = sorted(&printed);
    assert!(keys.len() == 4 && keys[0] == keys[1] && keys[1] != keys[2] && keys[2] == keys[3]);
    assert_eq!(launch_keys(&cluster, 1), keys.iter().map(|key| key.to_string()).collect());
    for key in keys {
        let numbers = key.strip_prefix("f=").unwrap().split(':');
        let is_base_36 =
            |number: &str| number.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'z'));
        assert_eq!(numbers.filter(|number| is_base_36(number)).count(), 2, "{key}");
        assert_logged_once(&cluster, key);
    }
}

#[test]
fn each_connection_has_a_session_of_its_own_through_restarts_of_either_daemon() {
    let cluster = Cluster::start();
    let session = || cluster.run("crun printenv CRANE_TRACE_FRAME | cut -d: -f1");
    let mut sessions = BTreeSet::from([session(), session()]);
    for daemon in ["craned-n1", "cranectld", "cranectld"] {
        cluster.kill(daemon);
        cluster.up();
        sessions.insert(session());
    }
    assert_eq!(sessions.len(), 4);
}

#[test]
#[ignore = "needs root and iproute2"]
fn across_hosts_each_launch_has_one_dispatch_and_its_remote_spans_through_reconnects() {
    let hosts = Hosts::in_namespaces();
    hosts.configure("Nodes: [{name: 'n[1-3]', cpu: 8}]");
    let nodes = ["n1", "n2", "n3"].map(|node| hosts.join_node(node));
    hosts.join_login("login");
    let (ada, head) = (hosts.by("ada", "login"), hosts.on("head"));
    let say = "printenv CRANE_TRACE_FRAME";
    let script = format!("{say}; crun bash -c '{say}; {UNTIL_GO}'; crun {say}");
    let jobs = [(); 4].map(|()| ada.submit("-N3", &script));
    for job in &jobs {
        eventually(|| Some(()).filter(|()| job.output().lines().count() == 4).ok_or(job.output()));
        eventually(|| {
            Some(())
                .filter(|()| {
                    ada.run(format!(
                        "crane trace {job} --format json | grep -c supervisor.remote_task"
                    )) == "4"
                })
                .ok_or(job.output())
        });
        job.output().lines().for_each(|key| assert_logged_once(&head, key));
    }
    nodes[1].kill("craned-n2");
    hosts.join_node("n2");
    head.kill("cranectld");
    hosts.start_controller();
    ada.write("go", "");

    let mut all = BTreeSet::new();
    for job in &jobs {
        assert_eq!(job.result(), "COMPLETED 0:0");
        let keys = launch_keys(&ada, job);
        // A step may wait for the last one's result to reach the new controller, and say so.
        let said = job.output();
        let said = said.lines().filter(|line| !line.starts_with("crun: "));
        assert_eq!(keys, said.map(str::to_owned).collect());
        keys.iter().for_each(|key| assert_logged_once(&head, key));
        all.extend(keys);
    }
    assert_eq!(all.len(), 4 * 7);
    assert_eq!(grep(&head, "ctld.dispatch").len(), all.len());
}

#[test]
fn a_control_frame_is_relayed_under_the_hops_own_key_and_names_its_cause() {
    let cluster = Cluster::start();
    let job = cluster.submit(LONG_LIMIT, "trap '' USR1; echo >ready; sleep 600");
    cluster.wait_for_file("ready");
    job.update("TimeLimit=1h");
    cluster.run(format!("ccancel -b -s USR1 {job}; ccancel {job}"));
    let (sent, relayed) = eventually(|| {
        let (sent, relayed) = (grep(&cluster, "ctld.control"), grep(&cluster, "craned.control"));
        (sent.len() == 3 && relayed.len() == 3)
            .then_some((sent, relayed))
            .ok_or("three orders".to_owned())
    });
    let key = |line: &str| line.split(' ').nth(1).unwrap()[2..].to_owned();
    for (index, order) in ["revise", "signal", "end"].into_iter().enumerate() {
        let (cause, own) = (key(&sent[index]), key(&relayed[index]));
        assert!(relayed[index].ends_with(&format!("order={order} cause={cause}")), "{relayed:#?}");
        assert!(own.ends_with(&format!(":{}", index + 1)));
        assert_ne!(own.split(':').next(), cause.split(':').next());
    }
}

#[test]
fn a_rejected_submission_and_a_launch_that_could_not_be_sent_publish_no_key() {
    let cluster = Cluster::with("--nodes 2 --cpus 1");
    let key = cluster.run("crun printenv CRANE_TRACE_FRAME");
    cluster.refuse("cbatch -N9 --wrap true");
    let job = cluster.submit("-N2", "await go; crun -N1 -w n2 true");
    job.wait_for_state("RUNNING");
    cluster.kill("craned-n2");
    eventually(|| {
        Some(())
            .filter(|()| cluster.run("cinfo -N -t down -o NodeList") == "n2")
            .ok_or("n2".to_owned())
    });
    cluster.write("go", "go");
    eventually(|| Some(()).filter(|()| job.steps().len() == 2).ok_or("a step".to_owned()));
    assert_eq!(launch_keys(&cluster, &job).len(), 1);

    cluster.up();
    assert_eq!(job.result(), "COMPLETED 0:0");
    launch_keys(&cluster, &job)
        .iter()
        .chain([&key])
        .for_each(|key| assert_logged_once(&cluster, key));
    assert_eq!(grep(&cluster, "ctld.dispatch").len(), 3);
}

#[test]
fn a_jobs_name_can_neither_forge_a_record_nor_push_out_the_key() {
    let cluster = Cluster::start();
    let key = cluster.run("crun printenv CRANE_TRACE_FRAME");
    let name = format!("$'\" {key}\\nctld.dispatch {key} \\e[2J'$(printf %4000s)");
    let own = cluster.run(format!("name={name}; crun -J \"$name\" printenv CRANE_TRACE_FRAME"));
    assert_logged_once(&cluster, &own);
    assert_logged_once(&cluster, &key);
    let dispatch = &grep(&cluster, "ctld.dispatch")[1];
    assert!(dispatch.starts_with(&format!("ctld.dispatch {own} ")) && dispatch.len() < 400);
    assert!(dispatch.ends_with("…\"") && dispatch.matches('"').count() == 2, "{dispatch}");
}

#[test]
fn a_supervisor_rejects_a_launch_for_another_node_or_run_with_both_values() {
    let cluster = Cluster::start();
    cluster.kill("craned-n1");
    cluster.submit("", "echo >ran");
    let launch = block_on(async {
        let mut client =
            ApiClient::connect(&cluster.dir().join("run/cranectld.sock")).await.unwrap();
        let (frames, mut outgoing) = tokio::sync::mpsc::unbounded_channel();
        frames
            .send(Envelope::new(0, 0).next_frame(FromNode::Register("n1".parse().unwrap())))
            .unwrap();
        let outgoing = futures_util::stream::poll_fn(move |context| outgoing.poll_recv(context));
        let mut orders = client.link(outgoing).await.unwrap();
        loop {
            let Frame { mut envelope, body } = orders.next().await.unwrap().unwrap();
            match body {
                ToNode::Welcome { .. } => {
                    let (boot, steps, reports) = ("boot".to_owned(), Vec::new(), Vec::new());
                    let inventory = FromNode::Inventory { boot, steps, reports, enforcement: None };
                    frames.send(envelope.next_frame(inventory)).unwrap();
                }
                ToNode::Order(order @ StepCommand { action: StepAction::Launch(_), .. }) => {
                    break Frame {
                        envelope,
                        body: SupervisorCommand {
                            order,
                            received: Default::default(),
                            cause: None,
                        },
                    };
                }
                _ => {}
            }
        }
    });
    let StepKey { job, .. } = launch.body.order.step;
    for (node, run) in [("n2", 0), ("n1", 1)] {
        let socket = cluster.path("control");
        let listener = crane_protos::socket::listen(&socket).unwrap();
        let mut craned = std::os::unix::net::UnixStream::connect(&socket).unwrap();
        let bytes = launch.to_bytes();
        std::io::Write::write_all(
            &mut craned,
            &[&(bytes.len() as u32).to_be_bytes(), &bytes[..]].concat(),
        )
        .unwrap();
        let line = format!(
            "csupervisor --node {node} --step {job}.{run}.batch --spool . --config . --commands . --credentials . || exit"
        );
        let ran = cluster.shell(line).stdin(Stdio::from(OwnedFd::from(listener))).output().unwrap();
        assert_says(
            &String::from_utf8_lossy(&ran.stderr),
            &[
                &format!("expected a launch for node {node}, job 1, run {run}, step batch"),
                "received one for node n1, job 1, run 0, step batch",
            ],
        );
    }
    assert_eq!(cluster.read("ran"), "");
}
