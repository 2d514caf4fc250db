//! crun's life once its step is accepted: it gathers the supervisors, relays, and reports the end.

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::time::Duration;

use crane_model::{
    Cause, Change, Envelope, Exit, Frame, FromCrun, JobQuery, JobReport, JobState, SignalNumber,
    StepKey, StepSelection, ToCrun, Verdict,
};
use crane_protos::Codec;
use futures_util::{SinkExt, StreamExt};
use tokio::io::{ReadHalf, WriteHalf};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::mpsc::{self, Receiver, Sender, UnboundedSender};
use tokio::time::{Instant, sleep_until};
use tokio_util::codec::{FramedRead, FramedWrite};

use super::input::Input;
use super::listener::{Connection, Listener};
use super::output::Output;
use crate::controller::Controller;
use crate::tool::{Invocation, ignores_hangup};

/// Once the tasks are done, how long to wait for the controller to know it too, so that the next
/// command finds their CPUs free.
const SETTLING: Duration = Duration::from_secs(2);

/// The signals that crun passes on, and those that make it end its step.
pub(super) struct Signals(Vec<(SignalNumber, Signal)>);

impl Signals {
    pub(super) fn listen() -> std::io::Result<Self> {
        let kinds = [
            SignalKind::user_defined1(),
            SignalKind::user_defined2(),
            SignalKind::interrupt(),
            SignalKind::terminate(),
        ];
        let numbered = kinds
            .into_iter()
            .chain((!ignores_hangup()).then(SignalKind::hangup))
            .filter_map(|kind| Some((SignalNumber::new(kind.as_raw_value())?, kind)));
        numbered
            .map(|(number, kind)| Ok((number, signal(kind)?)))
            .collect::<Result<_, _>>()
            .map(Self)
    }

    async fn next(&mut self) -> SignalNumber {
        std::future::poll_fn(|context| {
            let mut all = self.0.iter_mut();
            let arrived = all.find_map(|(number, signal)| {
                signal.poll_recv(context).is_ready().then_some(*number)
            });
            arrived.map_or(std::task::Poll::Pending, std::task::Poll::Ready)
        })
        .await
    }
}

enum News {
    Hello {
        source: usize,
        nodes: u32,
    },
    InputTaken(usize),
    /// The verdict is missing if the supervisor died.
    Closed(usize, Option<Verdict>),
}

struct Peer {
    frames: FramedWrite<WriteHalf<Connection>, Codec<()>>,
    envelope: Envelope,
    owes_input: bool,
}

impl Peer {
    /// A failure shows when the connection's reader closes.
    async fn send(&mut self, message: FromCrun) {
        self.frames.send(self.envelope.seal(message)).await.ok();
    }
}

pub(super) struct Session<'a> {
    invocation: &'a Invocation,
    controller: Controller,
    step: StepKey,
    made_job: bool,
    quiet: bool,
    peers: HashMap<usize, Peer>,
    accepted: usize,
    greeted: u32,
    /// How many supervisors the step has, once one has said.
    nodes: Option<u32>,
    verdicts: Vec<Verdict>,
    /// The controller's word on how the step ended.
    recorded: Option<Verdict>,
    was_queued: bool,
    stopped_by: Option<SignalNumber>,
}

impl<'a> Session<'a> {
    pub(super) fn new(
        invocation: &'a Invocation,
        controller: Controller,
        step: StepKey,
        made_job: bool,
        quiet: bool,
    ) -> Self {
        Self {
            invocation,
            controller,
            step,
            made_job,
            quiet,
            peers: HashMap::new(),
            accepted: 0,
            greeted: 0,
            nodes: None,
            verdicts: Vec::new(),
            recorded: None,
            was_queued: false,
            stopped_by: None,
        }
    }

    pub(super) async fn run(
        mut self,
        mut listener: Listener,
        mut signals: Signals,
        input: Input,
        output: Output,
    ) -> anyhow::Result<u8> {
        let (news_sender, mut news) = mpsc::unbounded_channel();
        let (messages, to_write) = mpsc::channel(16);
        let mut writer = tokio::task::spawn_blocking(move || output.write_all(to_write));
        let query =
            JobQuery { steps: StepSelection::One(self.step.step), ..JobQuery::of(self.step.job) };
        let mut reports = Box::pin(futures_util::stream::unfold(
            self.controller.watch(query),
            async |mut watch| Some((watch.next().await, watch)),
        ));
        let (mut input, mut chunks): (_, Option<Receiver<Vec<u8>>>) = (Some(input), None);
        let (mut controller_is_up, mut give_up) = (true, None);

        loop {
            while let Some(connection) = listener.accept_waiting()? {
                self.admit(connection, &news_sender, &messages);
            }
            let all_greeted = Some(self.greeted) == self.nodes;
            if self.peers.is_empty()
                && (self.recorded.is_some() || (all_greeted && !controller_is_up))
            {
                break;
            }
            if all_greeted && self.peers.is_empty() {
                give_up.get_or_insert(Instant::now() + SETTLING);
            }
            chunks = chunks.or_else(|| input.take_if(|_| all_greeted).map(Input::chunks));
            let wants_input = chunks.is_some() && self.peers.values().all(|peer| !peer.owes_input);

            tokio::select! {
                arrival = listener.accept() => self.admit(arrival?, &news_sender, &messages),
                Some(news) = news.recv() => self.hear(news).await,
                Some(report) = reports.next(), if self.recorded.is_none() => {
                    let report = report?;
                    controller_is_up = report.is_some();
                    report.into_iter().for_each(|report| self.learn(&report));
                }
                signal = signals.next() => {
                    if let Some(code) = self.signalled(signal).await {
                        return Ok(code);
                    }
                }
                Some(chunk) = async { chunks.as_mut()?.recv().await }, if wants_input => self.feed(chunk).await,
                // It ends early only when it cannot write. Leaving closes the connections, which ends the step.
                result = &mut writer => return result?.map(|()| 1),
                () = sleep_until(give_up.unwrap_or_else(Instant::now)), if give_up.is_some() => break,
            }
        }
        drop(messages);
        writer.await??;
        Ok(self.conclude())
    }

    fn admit(
        &mut self,
        connection: Connection,
        news: &UnboundedSender<News>,
        messages: &Sender<(usize, ToCrun)>,
    ) {
        let (reader, writer) = tokio::io::split(connection);
        self.accepted += 1;
        let frames = FramedWrite::new(writer, Codec::default());
        self.peers.insert(
            self.accepted,
            Peer { frames, envelope: Envelope::opening(0, 0), owes_input: false },
        );
        tokio::spawn(read_supervisor(self.accepted, reader, news.clone(), messages.clone()));
    }

    async fn hear(&mut self, news: News) {
        match news {
            News::Hello { source, nodes } => {
                self.nodes = Some(nodes);
                self.greeted += 1;
                if let Some(peer) =
                    self.peers.get_mut(&source).filter(|_| self.stopped_by.is_some())
                {
                    peer.send(FromCrun::End).await;
                }
            }
            News::InputTaken(source) => {
                self.peers.get_mut(&source).into_iter().for_each(|peer| peer.owes_input = false)
            }
            News::Closed(source, verdict) => {
                self.peers.remove(&source);
                self.verdicts.extend(verdict);
            }
        }
    }

    fn learn(&mut self, report: &JobReport) {
        let is_queued = report.job.state() == JobState::Pending;
        if std::mem::replace(&mut self.was_queued, is_queued) != is_queued && !self.quiet {
            match report.job.run() {
                Some(_) => {
                    self.invocation.notice(format_args!("job {} has started", self.step.job))
                }
                None if is_queued => self.invocation.notice(format_args!(
                    "job {} is queued ({})",
                    self.step.job,
                    report.reason()
                )),
                None => {}
            }
        }
        let of_step = report.steps.iter().find(|step| step.key == self.step && !self.made_job);
        let outcome = of_step.and_then(|step| step.outcome.as_ref()).or(report.job.outcome());
        self.recorded = outcome.map(|outcome| outcome.verdict.clone());
    }

    /// Returns an exit code if crun should leave at once.
    async fn signalled(&mut self, signal: SignalNumber) -> Option<u8> {
        if [SignalNumber::USR1, SignalNumber::USR2].contains(&signal) {
            self.tell_all(FromCrun::Signal(signal)).await;
            return None;
        }
        let is_impatient =
            self.stopped_by.replace(signal).is_some() && signal != SignalNumber::TERM;
        let is_out_of_time = signal == SignalNumber::TERM && job_is_out_of_time();
        self.tell_all(if is_out_of_time { FromCrun::OutOfTime } else { FromCrun::End }).await;
        if self.accepted == 0 {
            let change = if self.made_job {
                Change::Cancel { graceful: false }
            } else {
                Change::CancelStep(self.step.step)
            };
            // If this fails, the step ends anyway when it finds no crun.
            self.controller.change(self.step.job, change).await.ok();
        }
        (self.accepted == 0 || is_impatient).then_some(128 + signal.get() as u8)
    }

    async fn feed(&mut self, chunk: Vec<u8>) {
        self.peers.values_mut().for_each(|peer| peer.owes_input = true);
        self.tell_all(FromCrun::Input(OsString::from_vec(chunk))).await;
    }

    async fn tell_all(&mut self, message: FromCrun) {
        for peer in self.peers.values_mut() {
            peer.send(message.clone()).await;
        }
    }

    /// The highest of the tasks' codes. If some tasks were never heard of, it is not 0.
    fn conclude(&self) -> u8 {
        let code = Exit::worst(self.verdicts.iter().map(|verdict| verdict.exit)).shell_code();
        if Some(self.verdicts.len() as u32) == self.nodes {
            return code;
        }
        let what = if self.made_job {
            format!("job {}", self.step.job)
        } else {
            format!("step {}", self.step)
        };
        match &self.recorded {
            Some(verdict)
                if self
                    .verdicts
                    .iter()
                    .any(|seen| !seen.detail.is_empty() && seen.detail == verdict.detail) => {}
            Some(Verdict { detail, .. }) if !detail.is_empty() => {
                self.invocation.notice(format_args!("{what} failed: {detail}"))
            }
            Some(Verdict { cause: Cause::Cancelled, .. }) => {
                self.invocation.notice(format_args!("{what} was cancelled"))
            }
            Some(_) => {
                self.invocation.notice(format_args!("{what} ended before all of its tasks started"))
            }
            None => self.invocation.notice(format_args!("lost a supervisor of {what}")),
        }
        code.max(1)
    }
}

/// Whether the job that crun is in has reached its limit, by the word of this node's supervisor.
fn job_is_out_of_time() -> bool {
    let file = std::env::var_os("CRANE_JOB_STATUS").and_then(|path| std::fs::read(path).ok());
    let status: serde_json::Value =
        serde_json::from_slice(&file.unwrap_or_default()).unwrap_or_default();
    let now = jiff::Timestamp::now().as_duration().as_secs_f64();
    status["reason"] == "time_limit" && status["end_time"].as_f64().is_some_and(|end| end <= now)
}

/// Waits when the writer is behind, which in turn makes the supervisor stop reading its tasks.
async fn read_supervisor(
    source: usize,
    reader: ReadHalf<Connection>,
    news: UnboundedSender<News>,
    messages: Sender<(usize, ToCrun)>,
) {
    let mut frames = FramedRead::new(reader, Codec::<Frame<ToCrun>>::default());
    let mut verdict = None;
    while verdict.is_none()
        && let Some(Ok(Frame { body, .. })) = frames.next().await
    {
        match &body {
            ToCrun::Hello { nodes, .. } => drop(news.send(News::Hello { source, nodes: *nodes })),
            ToCrun::InputTaken => drop(news.send(News::InputTaken(source))),
            ToCrun::Finished(finished) => verdict = Some(finished.clone()),
            _ => {}
        }
        messages.send((source, body)).await.ok();
    }
    news.send(News::Closed(source, verdict)).ok();
}
