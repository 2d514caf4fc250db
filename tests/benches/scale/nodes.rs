//! Nodes that speak the real protocol, each on a connection of its own, and start no process.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use crane_model::{
    Action, Cause, Envelope, FrameKey, FromNode, Liftoff, NodeName, Order, Progress, StepKey,
    StepReport, Terms, Timing, ToNode, Verdict,
};
use crane_protos::{CallError, Client, socket};
use tokio::sync::mpsc::unbounded_channel;
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_stream::wrappers::UnboundedReceiverStream;

use crate::mix::scatter;

/// craned's longest pause between two tries.
const REDIAL: Duration = Duration::from_millis(500);

/// What all the nodes share.
pub struct Fleet {
    pub socket: PathBuf,
    /// Held by the one node that is finding out whether the controller is back. Ten thousand refused
    /// calls would cost it nothing, but would take a core from it here.
    pub lookout: Mutex<()>,
    /// How long jobs run on average. `None` is until it changes.
    pub run_time: watch::Sender<Option<Duration>>,
    pub connected: Cell<usize>,
    pub running: Cell<usize>,
    /// Counts the jobs whose ends the controller has stored.
    pub finished: Cell<usize>,
}

struct Script {
    frame: FrameKey,
    terms: Terms,
    started: Instant,
    ends: Option<Instant>,
    has_ended: bool,
}

impl Script {
    fn plan_end(&mut self, step: StepKey, run_time: Option<Duration>) {
        let thousandths = scatter(step.job.0, 2000);
        self.ends = run_time.map(|mean| Instant::now() + mean * thousandths / 1000);
    }

    fn report(&self, step: StepKey) -> StepReport {
        let (elapsed, nothing) = (self.started.elapsed(), Duration::ZERO);
        let timing = Timing {
            terms: self.terms,
            elapsed,
            end_began: self.has_ended.then_some(elapsed),
            origin: nothing,
            warnings: Vec::new(),
            deliveries: Vec::new(),
            liftoff: Some(Liftoff {
                frame: self.frame,
                relay: nothing,
                setup: nothing,
                since: elapsed,
            }),
        };
        let progress = match self.has_ended {
            true => Progress::Finished(Verdict::without_exit(Cause::Exited, "")),
            false => Progress::Running,
        };
        StepReport { step, progress, timing: Some(timing), age: nothing }
    }
}

pub async fn serve(fleet: Rc<Fleet>, name: NodeName) {
    let mut scripts = BTreeMap::new();
    loop {
        let mut was_welcomed = false;
        converse(&fleet, &name, &mut scripts, &mut was_welcomed).await.ok();
        fleet.connected.update(|count| count - usize::from(was_welcomed));
        let lookout = fleet.lookout.lock().await;
        while socket::connect(&fleet.socket).await.is_err() {
            sleep(REDIAL).await;
        }
        drop(lookout);
    }
}

async fn converse(
    fleet: &Fleet,
    name: &NodeName,
    scripts: &mut BTreeMap<StepKey, Script>,
    was_welcomed: &mut bool,
) -> Result<(), CallError> {
    let (frames, outgoing) = unbounded_channel();
    let mut envelope = Envelope::opening(0, 0);
    frames.send(envelope.seal(FromNode::Register(name.clone()))).unwrap();
    let mut client = Client::connect(&fleet.socket).await?;
    let mut orders = client.link(UnboundedReceiverStream::new(outgoing)).await?;
    let (mut run_time, never) = (fleet.run_time.subscribe(), Duration::from_secs(1 << 20));
    let (mut beat, mut next_beat) = (never, Instant::now() + never);
    loop {
        let running = scripts.iter().filter(|(_, script)| *was_welcomed && !script.has_ended);
        let next_end = running.filter_map(|(step, script)| Some((script.ends?, *step))).min();
        let wake = next_end.map_or(next_beat, |(at, _)| at.min(next_beat));
        let news = tokio::select! {
            frame = orders.next() => {
                let Some(frame) = frame? else { return Ok(()) };
                match frame.body {
                    ToNode::Welcome { .. } => {
                        envelope = Envelope::opening(frame.envelope.epoch, frame.envelope.session);
                        *was_welcomed = true;
                        fleet.connected.update(|count| count + 1);
                        Some(inventory(scripts))
                    }
                    ToNode::Settings(settings) => {
                        beat = settings.heartbeat().unwrap_or(never);
                        next_beat = Instant::now() + beat * scatter(envelope.session, 1000) / 1000;
                        None
                    }
                    ToNode::Order(order) => obey(fleet, scripts, order, frame.envelope.key()),
                    other => panic!("{name} was sent {other:?}"),
                }
            }
            Ok(()) = run_time.changed() => {
                scripts.iter_mut().for_each(|(step, script)| script.plan_end(*step, *run_time.borrow()));
                None
            }
            () = sleep_until(wake) => Some(match next_end.filter(|(at, _)| *at == wake) {
                Some((_, step)) => {
                    scripts.get_mut(&step).unwrap().has_ended = true;
                    FromNode::Report(scripts[&step].report(step))
                }
                None => {
                    next_beat += beat;
                    FromNode::Heartbeat
                }
            }),
        };
        news.and_then(|news| frames.send(envelope.seal(news)).ok());
    }
}

fn inventory(scripts: &BTreeMap<StepKey, Script>) -> FromNode {
    FromNode::Inventory {
        boot: "boot".to_owned(),
        steps: scripts.keys().copied().collect(),
        reports: scripts.iter().map(|(step, script)| script.report(*step)).collect(),
        enforcement: None,
    }
}

fn obey(
    fleet: &Fleet,
    scripts: &mut BTreeMap<StepKey, Script>,
    Order { step, action }: Order,
    frame: FrameKey,
) -> Option<FromNode> {
    match action {
        Action::Launch(launch) => {
            let (terms, started) = (launch.terms, Instant::now());
            let mut script = Script { frame, terms, started, ends: None, has_ended: false };
            script.plan_end(step, *fleet.run_time.borrow());
            assert!(scripts.insert(step, script).is_none(), "{step} was launched twice");
            fleet.running.update(|count| count + 1);
            Some(FromNode::Report(scripts[&step].report(step)))
        }
        Action::Forget => {
            assert!(scripts.remove(&step)?.has_ended, "{step} was forgotten while it ran");
            fleet.running.update(|count| count - 1);
            fleet.finished.update(|count| count + 1);
            None
        }
        other => panic!("{step} was sent {other:?}"),
    }
}
