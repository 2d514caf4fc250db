//! The real controller with simulated nodes, and a hundred waiting jobs for each. It prints a column
//! of figures for each number of nodes, and needs root, to submit as many users.
//!
//!     cargo bench --bench scale [-- NODES...]
#![allow(clippy::unwrap_used, unreachable_pub)]

mod controller;
mod mix;
mod nodes;

use std::cell::Cell;
use std::path::Path;
use std::rc::Rc;
use std::time::{Duration, Instant};

use crane_ctld::Arrival;
use crane_model::Config;
use crane_protos::Client;
use futures_util::future::join_all;
use nix::unistd::{Uid, seteuid};
use tokio::sync::watch;
use tokio::task::{LocalSet, spawn_local};
use tokio::time::sleep;

use crate::controller::Controller;
use crate::nodes::Fleet;

const JOBS_PER_NODE: usize = 100;
const FIRST_UID: u32 = 60_000;
/// How many submissions each user has on the way at once.
const CALLS_PER_USER: usize = 8;
const SAMPLES: usize = 500;
/// On 10,000 nodes, 600 to 1,200 jobs then end each second.
const BUSY: Duration = Duration::from_secs(30);
/// So short that the controller is what holds the rate down.
const BRIEF: Duration = Duration::from_millis(50);
const IDLE_SPELL: Duration = Duration::from_secs(10);

#[derive(Default)]
struct Figures(Vec<(String, f64)>);

impl Figures {
    fn add(&mut self, name: &str, value: f64) {
        eprintln!("{name}: {value:.1}");
        self.0.push((name.to_owned(), value));
    }
}

fn main() {
    assert!(Uid::effective().is_root(), "this needs root");
    crane_process::allow_many_files();
    let given: Vec<usize> = std::env::args().filter_map(|word| word.parse().ok()).collect();
    let sizes = if given.is_empty() { vec![1000, 10_000] } else { given };
    let measure = |nodes: &usize| {
        let mut figures = Figures::default();
        figures.add("Nodes", *nodes as f64);
        core_alone(*nodes, &mut figures);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        LocalSet::new().block_on(&runtime, whole_controller(*nodes, &mut figures));
        figures
    };
    let columns: Vec<Figures> = sizes.iter().map(measure).collect();
    for (row, (name, _)) in columns[0].0.iter().enumerate() {
        let cells: Vec<_> =
            columns.iter().map(|column| format!("{:.1}", column.0[row].1)).collect();
        println!("| {name} | {} |", cells.join(" | "));
    }
}

/// With no store and no sockets. It fills an empty cluster from the whole queue.
fn core_alone(nodes: usize, figures: &mut Figures) {
    let base = Path::new("/nowhere");
    let config = Config::parse(&mix::configuration(nodes, base), base).unwrap();
    let arrival = |job: u64| Arrival {
        submitted: Duration::ZERO,
        run_time: Duration::MAX,
        limit: mix::limit(job),
        cpus: mix::cpus(job),
        user: job as u32 % mix::USERS,
    };
    let arrivals: Vec<Arrival> = (0..(nodes * JOBS_PER_NODE) as u64).map(arrival).collect();
    let (mut pass, began) = (crane_ctld::first_pass(config, &arrivals), Instant::now());
    let rate = pass() as f64 / began.elapsed().as_secs_f64();
    figures.add("Jobs placed by the core alone, a second", rate);
}

async fn whole_controller(nodes: usize, figures: &mut Figures) {
    let mut controller = Controller::start(nodes);
    let fleet = Rc::new(Fleet {
        socket: controller.socket(),
        lookout: Default::default(),
        run_time: watch::Sender::new(None),
        connected: Cell::new(0),
        running: Cell::new(0),
        finished: Cell::new(0),
    });
    for node in 1..=nodes {
        spawn_local(nodes::serve(fleet.clone(), format!("n{node}").parse().unwrap()));
    }
    until(|| fleet.connected.get() == nodes).await;
    controller.time(&["cinfo"]).await;
    let before = controller.cpu_time();
    sleep(IDLE_SPELL).await;
    let idle = (controller.cpu_time() - before).div_duration_f64(IDLE_SPELL);
    figures.add("Idle: the controller's use of one core, %", idle * 100.0);
    let without_jobs = controller.memory("VmRSS");
    figures.add("Memory with no jobs, for each node, KiB", without_jobs / 1024.0 / nodes as f64);

    let (began, waiting) = (Instant::now(), nodes * JOBS_PER_NODE);
    let submitted = submit(&fleet, waiting).await;
    figures.add("Submissions, a second", submitted as f64 / began.elapsed().as_secs_f64());
    let for_jobs = controller.memory("VmRSS") - without_jobs;
    figures.add("Further memory for each job, bytes", for_jobs / submitted as f64);
    let enough = |samples| samples >= SAMPLES;
    fleet.run_time.send_replace(Some(BUSY));
    probe(&controller, submitted, "on a busy cluster", enough, figures).await;

    let listed = Cell::new(None);
    let listing = async { listed.set(Some(controller.time(&["cqueue"]).await)) };
    let is_over = |_| listed.get().is_some();
    tokio::join!(listing, probe(&controller, submitted, "during a full listing", is_over, figures));
    let (took, lines) = listed.get().unwrap();
    assert!(lines > waiting * 3 / 4);
    figures.add("A listing of every job, s", took.as_secs_f64());

    let began = Instant::now();
    controller.kill_and_start_again();
    until(|| fleet.connected.get() == 0).await;
    controller.time(&["cbatch", "--wrap", "true"]).await;
    figures.add("From a kill until a submission is accepted, s", began.elapsed().as_secs_f64());
    until(|| fleet.connected.get() == nodes).await;
    controller.time(&["cinfo"]).await;
    figures.add("Until every node is back, s", began.elapsed().as_secs_f64());

    fleet.run_time.send_replace(Some(BRIEF));
    let first_wave = fleet.finished.get() + fleet.running.get();
    until(|| fleet.finished.get() >= first_wave).await;
    let (began, before, done) = (Instant::now(), controller.cpu_time(), fleet.finished.get());
    until(|| fleet.finished.get() >= done + waiting / 10).await;
    let jobs = (fleet.finished.get() - done) as f64;
    figures.add("Jobs started and finished, a second", jobs / began.elapsed().as_secs_f64());
    let cost = (controller.cpu_time() - before).as_secs_f64() * 1e6 / jobs;
    figures.add("The controller's CPU time for each, µs", cost);
    let is_over = |samples| enough(samples) || fleet.finished.get() > waiting * 3 / 4;
    probe(&controller, submitted, "at that rate", is_over, figures).await;
    let memory = controller.memory("VmHWM") / submitted as f64;
    figures.add("The most memory since the restart, nodes and all, for each job, bytes", memory);
}

/// Submits until so many jobs are waiting. Returns how many that took.
async fn submit(fleet: &Fleet, waiting: usize) -> usize {
    let mut users = Vec::new();
    for user in 0..mix::USERS {
        seteuid(Uid::from_raw(FIRST_UID + user)).unwrap();
        let client = Client::connect(&fleet.socket).await;
        seteuid(Uid::from_raw(0)).unwrap();
        users.extend(std::iter::repeat_n((user, client.unwrap()), CALLS_PER_USER));
    }
    let submitted = &Cell::new(0);
    let keep_submitting = async |(user, mut client): (u32, Client)| {
        while submitted.get() < waiting + fleet.running.get() {
            let job = submitted.replace(submitted.get() + 1);
            client.submit_job(&mix::submission(job as u64, user)).await.unwrap();
        }
    };
    join_all(users.into_iter().map(keep_submitting)).await;
    submitted.get()
}

/// Times whole commands, one after another. The last job is among those that wait longest.
async fn probe(
    controller: &Controller,
    last_job: usize,
    when: &str,
    is_over: impl Fn(usize) -> bool,
    figures: &mut Figures,
) {
    let mut times = Vec::new();
    while times.is_empty() || !is_over(times.len()) {
        times.push(controller.time(&["cbatch", "--time=1h", "--wrap", "true"]).await.0);
        times.push(controller.time(&["cqueue", "-j", &last_job.to_string()]).await.0);
    }
    times.sort();
    for (name, percent) in [("p99", 99), ("slowest", 100)] {
        let time = times[(times.len() * percent).div_ceil(100) - 1];
        figures
            .add(&format!("`cbatch` and `cqueue -j` {when}, {name}, ms"), time.as_secs_f64() * 1e3);
    }
}

async fn until(holds: impl Fn() -> bool) {
    while !holds() {
        sleep(Duration::from_millis(10)).await;
    }
}
