//! `crun --pty`, and what else a person at a terminal asks of crun.

use std::fs;
use std::process::Stdio;

use nix::sys::signal::Signal;

use crate::checks::{UNTIL_GO, assert_refused, assert_says, sorted, wait_for_text};
use crate::harness::{Cluster, LONG_LIMIT, Terminal, wait_until};

const CTRL_C: &str = "\x03";
const CTRL_Z: &str = "\x1a";

/// A terminal in which `crun --pty` runs a shell. crun's pid is in `crun.pid`.
fn remote_shell(cluster: &Cluster, options: &str) -> Terminal {
    let mut terminal = Terminal::open(cluster);
    terminal.enter(&format!(
        "sh -c 'echo $$ >crun.pid; exec crun --pty {options} bash --norc'; echo left-$?"
    ));
    wait_until("raw mode", || terminal.is_raw());
    terminal
}

#[test]
fn a_task_has_a_controlling_terminal_that_follows_the_window() {
    let cluster = Cluster::start();
    let mut terminal = remote_shell(&cluster, "");
    terminal.enter("test -O $(tty) && echo job-$CRANE_JOB_ID $(stty size </dev/tty)");
    terminal.expect("job-1 30 100\r\n");
    terminal
        .enter("sh -c 'trap \"stty size; exit\" WINCH; echo set-$?; while sleep 0.05; do :; done'");
    terminal.expect("set-0");
    terminal.resize(50, 132);
    terminal.expect("50 132");
    terminal.enter("exit 3");
    terminal.expect("task 0 exited with code 3\r\n");
    terminal.expect("left-3");
    assert!(!terminal.is_raw());
}

#[test]
fn ctrl_z_and_ctrl_c_reach_the_remote_foreground_job() {
    let cluster = Cluster::start();
    let mut terminal = remote_shell(&cluster, "");
    terminal.enter("sh -c 'trap \"echo back-$?\" CONT; echo up-$?; while :; do read x; done'");
    terminal.expect("up-0");
    terminal.press(CTRL_Z);
    terminal.expect("Stopped");
    terminal.enter("fg");
    terminal.expect("back-0\r\n");
    terminal.press(CTRL_C);
    terminal.expect("bash-");
    terminal.enter("echo job-$CRANE_JOB_ID-$?");
    terminal.expect("job-1-130");
    assert_eq!(cluster.job(1).field("state"), "RUNNING");
}

#[test]
fn ctrl_c_stops_a_flood_of_output() {
    let cluster = Cluster::start();
    let mut terminal = remote_shell(&cluster, "");
    terminal.enter("yes");
    terminal.expect("y\r\ny\r\n");
    terminal.press(CTRL_C);
    terminal.expect("bash-");
}

#[test]
fn the_terminal_is_restored_however_the_step_ends() {
    let cluster = Cluster::start();
    for ending in [
        "ccancel --me",
        "ccontrol update JobId=2 TimeLimit=1s",
        "kill -TERM $(cat crun.pid)",
        "kill -HUP $(cat crun.pid)",
        "kill -QUIT $(cat crun.pid)",
    ] {
        let mut terminal = remote_shell(&cluster, LONG_LIMIT);
        cluster.run(ending);
        terminal.expect("left-1");
        assert!(!terminal.is_raw(), "{ending}");
    }
}

#[test]
fn a_shell_whose_crun_dies_is_hung_up_on_without_waiting_for_sigkill() {
    let cluster = Cluster::with("--set KillWait=600");
    let mut terminal = remote_shell(&cluster, "");
    terminal.enter("echo job-$CRANE_JOB_ID");
    terminal.expect("job-1");
    cluster.process("crun.pid").signal(Signal::SIGKILL as i32);
    assert_says(&cluster.job(1).result(), &["CANCELLED"]);
}

#[test]
fn ctrl_c_withdraws_a_terminal_job_that_is_still_queued() {
    let cluster = Cluster::start();
    let mut terminal = Terminal::open(&cluster);
    terminal.enter("crun --hold --pty bash");
    terminal.expect("job 1 is queued");
    terminal.press(CTRL_C);
    cluster.job(1).wait_for_state("CANCELLED");
}

#[test]
fn a_terminal_takes_piped_input_to_its_end_and_only_task_0_has_one() {
    let cluster = Cluster::with("--nodes 2");
    assert_says(&cluster.run("printf 'a\\nb' | crun --pty wc -c"), &["3\r"]);
    let shown = cluster.run("echo 'sleep 0.3; echo $((6 * 7))' | crun --pty bash --norc");
    assert_says(&shown, &["42\r\n"]);
    let shown = cluster.run("crun -N2 -n3 --pty sh -c 'stty size; tty >tty$CRANE_PROCID; true'");
    assert_eq!(shown, "24 80\r");
    assert_says(&cluster.read("tty0"), &["/dev/pts/"]);
    assert_eq!([cluster.read("tty1"), cluster.read("tty2")], ["not a tty\n"; 2]);
}

#[test]
fn labelled_lines_are_whole_and_an_endless_one_is_cut() {
    let cluster = Cluster::with("--nodes 2 --cpus 6");
    let ran = cluster.attempt("crun -l -N2 -n11 sh -c 'printf a; sleep 0.1; echo b; printf c >&2'");
    let expected = |text| (0..11).map(|task| format!("{task:2}: {text}")).collect::<Vec<_>>();
    assert_eq!(sorted(&ran.out), expected("ab"));
    assert_eq!(sorted(&ran.err), expected("c"));

    let shown =
        cluster.run("crun -l -n2 sh -c 'head -c 1000000 /dev/zero | tr -c x $CRANE_PROCID'");
    let mut lengths = [0, 0];
    for (task, text) in shown.lines().map(|line| line.split_once(": ").unwrap()) {
        assert!(text.len() < 200_000 && text.trim_matches(|c| task.contains(c)).is_empty());
        lengths[task.parse::<usize>().unwrap()] += text.len();
    }
    assert_eq!(lengths, [1_000_000; 2]);
}

#[test]
fn unbuffered_output_does_not_wait_for_the_end_of_its_line() {
    let cluster = Cluster::start();
    let _crun = cluster.spawn(format!("crun -u -n2 sh -c 'printf .; {UNTIL_GO}' >dots"));
    wait_for_text(&cluster, "dots", "..");
}

#[test]
fn input_and_output_can_be_one_tasks_or_a_file_for_each() {
    let cluster = Cluster::with("--nodes 2");
    let shown =
        |options| sorted(&cluster.run(format!("echo in | crun -l -N2 {options} cat"))).join(",");
    cluster.write("0.in", "zero\n");
    cluster.write("1.in", "one\n");
    assert_eq!(shown("--input=all"), "0: in,1: in");
    assert_eq!(shown("--input=1"), "1: in");
    assert_eq!(shown("--input=none"), "");
    assert_eq!(shown("--input=0.in"), "0: zero,1: zero");
    assert_eq!(shown("--input=%t.in"), "0: zero,1: one");
    assert_eq!(shown("--output=1"), "1: in");
    assert_refused(&cluster, "crun -N2 --input=2 cat", &["--input=2: the last task is 1"]);
    assert_refused(&cluster, "crun --pty --input=1 cat", &["only task 0 has input"]);
    assert_says(&cluster.refuse("crun --input=%t.no cat"), &["cannot read", "0.no"]);
}

#[test]
fn a_task_writes_its_own_file_itself_unless_it_is_to_be_labelled() {
    let cluster = Cluster::with("--nodes 2");
    let task = "sh -c 'test -f /dev/stdout && echo direct; echo error >&2'";
    cluster
        .run(format!("crun -N2 -o %t.log {task}; crun -N2 -o %t.log --open-mode=append echo more"));
    assert_eq!(cluster.read("1.log"), "direct\nerror\nmore\n");
    assert_eq!(cluster.attempt(format!("crun -N2 -o %t.log -e all {task}")).err, "error\nerror\n");
    assert_eq!(cluster.read("1.log"), "direct\n");
    cluster.run(format!("crun -N2 -l -o %t.log {task}"));
    assert_eq!(cluster.read("1.log"), "1: error\n");
}

#[test]
fn a_failed_task_ends_those_on_every_node_if_asked() {
    let cluster = Cluster::with("--nodes 2");
    let tasks = |others| format!("-N2 -n4 sh -c '[ $CRANE_PROCID = 3 ] && exit 7; {others}'");
    for (job, option) in (1..).zip(["-K", "-K1", "--kill-on-bad-exit=1"]) {
        let ran = cluster.attempt(format!("crun {option} {}", tasks("sleep 600")));
        assert_eq!(ran.code, 7);
        assert_says(&ran.err, &["because task 3 failed"]);
        assert_eq!(cluster.job(job).result(), "FAILED 7:0");
    }
    for option in ["", "-K0", "-K --kill-on-bad-exit=0"] {
        let ran = cluster.attempt(format!("crun {option} {}", tasks("sleep 0.2; echo on")));
        assert_eq!((ran.code, &*ran.out), (7, "on\non\non\n"));
    }
}

#[test]
fn tasks_that_die_at_the_limit_are_not_taken_for_failures() {
    let cluster = Cluster::with("--nodes 2");
    let ran = cluster.attempt("crun -K -N2 --time=1s sleep 600");
    assert!(!ran.err.contains("failed"), "{ran:?}");
    assert_eq!(cluster.job(1).result(), "TIMEOUT 0:15");
}

#[test]
fn wait_ends_the_tasks_that_outlast_the_first() {
    let cluster = Cluster::with("--nodes 2");
    let began = std::time::Instant::now();
    let ran = cluster.attempt("crun -W1 -N2 sh -c 'exec sleep $((CRANE_PROCID * 600))'");
    assert_eq!(ran.code, 143);
    assert_says(&ran.err, &["--wait"]);
    assert!(began.elapsed().as_secs() >= 1);
}

#[test]
fn jobid_starts_a_step_from_outside_with_the_callers_environment() {
    let cluster = Cluster::start();
    cluster.submit("--export=ALL,WHOSE=script", UNTIL_GO).wait_for_state("RUNNING");
    let line = "WHOSE=caller CRANE_JOB_ID=8 CRANE_RESTART_COUNT=2 crun --jobid=1 printenv";
    assert_eq!(cluster.run(format!("{line} CRANE_JOB_ID CRANE_STEP_ID WHOSE")), "1\n0\ncaller");
    assert_refused(&cluster, "crun --jobid=9 true", &["no job 9"]);
    assert_refused(&cluster, "crun --jobid=x true", &["\"x\" is not a job id"]);
}

/// A number from one of a process's files in `/proc`.
fn proc_number(pid: &str, file: &str, key: &str) -> u64 {
    let text = fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap();
    let line = text.lines().find_map(|line| line.strip_prefix(key)).unwrap();
    line.split_whitespace().next().unwrap().parse().unwrap()
}

#[test]
fn a_reader_that_stops_stops_the_writer_and_costs_no_memory_and_no_warning() {
    for option in ["", "--label", "--pty"] {
        let cluster = Cluster::start();
        let task = "echo $PPID >supervisor; cat /dev/zero & echo $! >writer; exec recorder log";
        let line = format!("exec crun {option} {LONG_LIMIT} --signal=T:USR1@1h sh -c '{task}'");
        let mut command = cluster.shell(line);
        let mut crun = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        cluster.wait_until_ready(&["log"]);

        let (writer, mut readings) = (cluster.wait_for_file("writer"), Vec::new());
        wait_until("the writer to be stopped", || {
            readings.push(proc_number(&writer, "io", "wchar:"));
            readings.last_chunk::<25>().is_some_and(|last| last[0] == last[24])
        });
        assert!(readings.last() < Some(&(8 << 20)), "{option}: {readings:?}");
        for pid in [crun.id().to_string(), cluster.wait_for_file("supervisor")] {
            let kib = proc_number(&pid, "status", "RssAnon:");
            assert!(kib < 16 << 10, "{option}: {kib} KiB");
        }

        cluster.job(1).warn_now();
        cluster.recording("log").wait_for_signals(["USR1"]);
        assert_says(&cluster.job(1).time_out(), &["TIMEOUT"]);
        drop(crun.stdout.take());
        crun.wait().unwrap();
    }
}

#[test]
fn no_output_is_lost_across_a_restart_of_craned() {
    for (option, end) in [("", "\n"), ("--pty", "\r\n")] {
        let cluster = Cluster::start();
        let task = "seq 1 50000; await down; seq 50001 100000; await up; seq 100001 150000";
        let crun = cluster.spawn(format!("crun {option} sh -c '{task}' >numbers"));
        wait_until("output", || !cluster.read("numbers").is_empty());
        cluster.kill("craned-n1");
        cluster.write("down", "\n");
        wait_until("more output", || cluster.read("numbers").contains("\n60000"));
        cluster.up();
        cluster.write("up", "\n");
        assert_eq!(crun.exit_code(), 0);
        let expected: String = (1..=150_000).map(|number| format!("{number}{end}")).collect();
        assert!(cluster.read("numbers") == expected, "{option}");
        assert_eq!(cluster.job(1).result(), "COMPLETED 0:0");
    }
}
